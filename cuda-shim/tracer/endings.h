/* Calls `finish` once, however this process ends: by exit, by _exit or by a signal. Nothing can be
 * done about SIGKILL, so `flush` is called a few times a second until then. */
void watch_for_the_end(void (*flush)(void), void (*finish)(void));
