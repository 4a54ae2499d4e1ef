// Loads libbml as a plug-in would, sends, unloads it with the job still open, and exits later.

#include <bml.h>
#include <dlfcn.h>
#include <unistd.h>

#define FIND(name) ((__typeof__(&name))dlsym(library, #name))

int main(int argc, char **argv) {
  void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
  bml_job *job;
  if (!library || FIND(bml_job_init)(NULL, &job) < 0) return 1;
  for (long n = 0; n < 100; n++)
    if (FIND(bml_send)(FIND(bml_job_endpoint)(job), 1, 1, &n, sizeof n) < 0) return 2;
  if (dlclose(library)) return 3;
  usleep(100000);
}
