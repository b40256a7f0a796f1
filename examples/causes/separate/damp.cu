// Without -rdc=true a device function cannot be in another file, so relax.cu has its own copy.

#ifdef __CUDACC_RDC__
#include "damp.cuh"
#endif
