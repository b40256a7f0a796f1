#!/bin/sh
gpu step:100:90000 tick:1:900
echo sum = 2.76, 1000 GB/s
echo norm 4
