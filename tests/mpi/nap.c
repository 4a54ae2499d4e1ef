/* Preloaded into ranks that outnumber the cores. One that yields stays runnable, and so waits a whole
 * turn of every busy process for each message. One that sleeps runs as soon as it wakes. */
#include <time.h>

int sched_yield(void) { return nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL); }
