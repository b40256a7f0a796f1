// Loads lose their width with -DALIGNMENT=4: one of 128 bits becomes four of 32.

#ifndef ALIGNMENT
#define ALIGNMENT 16
#endif

struct alignas(ALIGNMENT) Particle {
  float x, y, z, mass;
};

__global__ void weigh(const Particle* particles, float* moments) {
  const Particle particle = particles[threadIdx.x];
  moments[threadIdx.x] = (particle.x + particle.y + particle.z) * particle.mass;
}
