/* Where code and buffers lie moves a kernel's time by a percent or two, and would be the same in
 * every run of one build. This turns that bias into noise: it takes a random amount of both kinds
 * of memory in each new context, and keeps it. */
#pragma once

/* A context is not fit for use until the call that creates it returns. */
void placement_note_context(void* context);

/* To be called when any call of this thread's returns. */
void placement_vary(void);
