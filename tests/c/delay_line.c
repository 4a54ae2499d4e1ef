/* A long link for kernels without netem: `delay_line NAME_A NAME_B FILE [ethernet]` makes two
 * interfaces, and passes packets between them. Each is held for the milliseconds that FILE then gives. */
#define _DEFAULT_SOURCE
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { SLOTS = 4096 };

static struct packet {
  long long due;
  int to;
  ssize_t len;
  char bytes[1514];
} line[SLOTS];

/* In microseconds, so that no packet leaves before its whole delay has passed. */
static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000LL + time.tv_nsec / 1000;
}

static int interface(const char *name, int kind) {
  struct ifreq request = {.ifr_flags = kind | IFF_NO_PI};
  snprintf(request.ifr_name, IFNAMSIZ, "%s", name);
  int descriptor = open("/dev/net/tun", O_RDWR);
  if (descriptor < 0 || ioctl(descriptor, TUNSETIFF, &request) < 0) {
    perror(name);
    exit(1);
  }
  return descriptor;
}

static int delay(const char *path) {
  int milliseconds = 0;
  FILE *file = fopen(path, "r");
  if (file && fscanf(file, "%d", &milliseconds) != 1) milliseconds = 0;
  if (file) fclose(file);
  return milliseconds;
}

int main(int argc, char **argv) {
  if (argc < 4) return 2;
  int kind = argc > 4 ? IFF_TAP : IFF_TUN;
  struct pollfd ends[2] = {{interface(argv[1], kind), POLLIN, 0}, {interface(argv[2], kind), POLLIN, 0}};
  for (size_t head = 0, tail = 0;;) {
    int wait = -1;
    for (; head < tail && wait < 0; head += wait < 0) {
      struct packet *oldest = &line[head % SLOTS];
      long long left = oldest->due - now();
      if (left > 0) wait = (left + 999) / 1000;
      else if (write(oldest->to, oldest->bytes, oldest->len) < 0) perror("an end is not up");
    }
    poll(ends, tail - head + 2 <= SLOTS ? 2 : 0, wait);
    for (int end = 0; end < 2 && tail - head < SLOTS; end++) {
      if (!ends[end].revents) continue;
      struct packet *newest = &line[tail % SLOTS];
      newest->len = read(ends[end].fd, newest->bytes, sizeof newest->bytes);
      if (newest->len < 0) return 1;
      newest->to = ends[!end].fd;
      newest->due = now() + 1000LL * delay(argv[3]);
      ends[end].revents = 0;
      tail++;
    }
  }
}
