#include <cstdio>
#include <cstdlib>

#include "solver.h"

int main(int count, char** arguments) {
  printf("mean = %.7f\n", solve(count > 1 ? atoi(arguments[1]) : 10));
}
