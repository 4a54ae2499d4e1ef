// Start-up from inside a program that has its own ways.
//
//   start cards OWN OTHER   a bare endpoint, which swaps cards through these files, and a greeting
//   start guest             joins a job, and fails if that disturbed the process; see guest.err
//   start fork              joins a job, and forks meanwhile when a file named `fork` appears

#define _GNU_SOURCE
#include <bml.h>
#include <fcntl.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int complaints = 2;
// The C library takes this out of the stack of each thread.
static _Thread_local volatile char ballast[BALLAST];

static void require(int holds, const char *otherwise) {
  if (holds) return;
  dprintf(complaints, "start: %s\n", otherwise);
  _exit(1);
}

static void check(bml_result result) { require(result == BML_OK, bml_last_error()); }

static void await_file(const char *name) {
  while (access(name, F_OK) != 0) usleep(10000);
}

static void cards(const char *own, const char *other) {
  bml_endpoint *endpoint;
  bml_peer peer;
  char card[BML_CARD_LEN], text[64] = "";
  check(bml_endpoint_open(NULL, &endpoint));
  check(bml_endpoint_card(endpoint, card, sizeof card));
  snprintf(text, sizeof text, "%s.new", own);
  FILE *file = fopen(text, "w");
  require(file && fwrite(card, sizeof card, 1, file) && !fclose(file) && !rename(text, own), own);
  await_file(other);
  file = fopen(other, "r");
  require(file && fread(card, sizeof card, 1, file), other);
  check(bml_add_peer(endpoint, card, sizeof card, &peer));
  check(bml_send(endpoint, peer, 1, own, strlen(own) + 1));
  check(bml_recv(endpoint, peer, 1, text, sizeof text, NULL));
  require(!strcmp(text, other), "the greeting is another endpoint's");
  check(bml_endpoint_free(endpoint));
}

static void *watch_standard_descriptors(void *unused) {
  for (;; usleep(500)) {
    struct stat status;
    for (int fd = 0; fd < 3; fd++)
      require(fstat(fd, &status) || !(S_ISSOCK(status.st_mode) || S_ISFIFO(status.st_mode)),
              "a standard descriptor became a socket or a pipe");
  }
  return unused;
}

static char *describe_process(void) {
  char *text;
  size_t length;
  sigset_t blocked;
  FILE *out = open_memstream(&text, &length);
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  for (int number = 1; number < 32; number++) {
    struct sigaction action;
    sigaction(number, NULL, &action);
    fprintf(out, "%d %zx %d\n", number, (size_t)action.sa_handler, sigismember(&blocked, number));
  }
  // libpmix sets this one for itself.
  for (char **entry = environ; *entry; entry++)
    if (strncmp(*entry, "PMIX_MCA_psec=", 14)) fprintf(out, "%s\n", *entry);
  fclose(out);
  return text;
}

static void guest(void) {
  bml_job *job;
  pthread_t watcher;
  complaints = open("guest.err", O_WRONLY | O_CREAT | O_APPEND, 0600);
  for (int fd = 0; fd < 3; fd++) close(fd);
  pthread_create(&watcher, NULL, watch_standard_descriptors, NULL);
  char *before = describe_process();
  feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
  check(bml_job_init(NULL, &job));
  require(!strcmp(before, describe_process()), "the signals or the environment changed");
  check(bml_job_free(job));
}

static void *fork_when_told(void *unused) {
  await_file("fork");
  if (fork() == 0) {
    unlink("fork");
    for (;;) pause();
  }
  return unused;
}

int main(int count, char **arguments) {
  ballast[0] = 1;
  if (count == 4 && !strcmp(arguments[1], "cards")) {
    cards(arguments[2], arguments[3]);
  } else if (count == 2 && !strcmp(arguments[1], "guest")) {
    guest();
  } else {
    bml_job *job;
    pthread_t forker;
    require(count == 2 && !strcmp(arguments[1], "fork"), "usage: start cards|guest|fork");
    pthread_create(&forker, NULL, fork_when_told, NULL);
    check(bml_job_init(NULL, &job));
  }
  return 0;
}
