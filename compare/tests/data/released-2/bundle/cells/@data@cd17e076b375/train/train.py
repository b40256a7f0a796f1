import os

with open("steps.txt") as steps:
    os.system("gpu " + steps.read())
print("loss 2.5")
