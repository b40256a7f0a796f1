/* Finds how long the host takes for the steps that a script repeats, when nothing disturbs it.
 *
 * A shared host can run at half its speed for a while, which makes a script's `span` noisy. But a
 * loop launches the same kernels again and again, and each part of it is left in peace at least
 * once. So every pattern of launches that recurs is counted at its quickest. */
#pragma once
#include "cupti_subset.h"

/* To be called as each call of the driver that gives the GPU work begins. */
void steps_note_work(const struct CallSite* site);

/* Writes the line `steps` if any work was repeated. It has the time of that work, and a digest of
 * the names of all work in its order. Two times can be compared only if their digests agree. */
void steps_write(int file);
