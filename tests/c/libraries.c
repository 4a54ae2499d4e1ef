// Two libraries in one program, which the ranks start in opposite orders. With "join" each gets a group
// of the shared job, with "init" each starts a job of its own, and with "mixed" one does each.

#include <bml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const char *name;
  bml_job *job;
  bml_group *group;
  const bml_endpoint *endpoint;
} library;

static bml_params *params;

static void must(bml_result result) {
  if (result == BML_OK) return;
  printf("refused: %s\n", bml_last_error());
  exit(0);
}

static void start(library *it, int joins) {
  must(joins ? bml_job_join(it->name, &it->group) : bml_job_init(params, &it->job));
  it->endpoint = joins ? bml_group_endpoint(it->group) : bml_job_endpoint(it->job);
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  int rank = atoi(getenv("BML_RANK"));
  // That only one rank passes parameters is no difference between them.
  if (rank == 0 && !strcmp(argv[1], "init")) must(bml_params_new(&params));
  library libraries[2] = {{.name = "solver"}, {.name = "writer"}};
  for (int turn = 0; turn < 2; turn++) {
    int which = turn ^ rank;
    start(&libraries[which], !strcmp(argv[1], "join") || (!strcmp(argv[1], "mixed") && which));
  }
  for (int turn = 0; turn < 2; turn++) {
    library *it = &libraries[turn ^ rank];
    must(bml_send(it->endpoint, 1 - rank, 7, it->name, strlen(it->name) + 1));
  }
  for (library *it = libraries; it < libraries + 2; it++) {
    char heard[16];
    must(bml_recv(it->endpoint, BML_ANY_PEER, 7, heard, sizeof heard, NULL));
    printf("%s heard %s\n", it->name, heard);
    must(it->group ? bml_group_barrier(it->group, BML_FOREVER) : bml_job_barrier(it->job));
  }
  must(bml_group_free(libraries[0].group));
  must(bml_group_free(libraries[1].group));
  must(bml_job_free(libraries[0].job));
  return 0;
}
