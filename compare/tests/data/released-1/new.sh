#!/bin/sh
gpu step:100:90000 tick:1:1900 extra:10:90000
echo sum = 2.76, 900 GB/s
echo norm 400
