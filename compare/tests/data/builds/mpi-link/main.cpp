#include <mpi.h>
int go();
int main(int c, char** v) {
  MPI_Init(&c, &v);
  int r = go();
  MPI_Finalize();
  return r;
}
