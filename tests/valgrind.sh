# shellcheck shell=bash
# How the C programs run under valgrind.

# Valgrind runs one thread at a time, so spinning only delays the thread that is waited for.
# shellcheck disable=SC2034
VALGRIND=(env BML_MCA_bml_spin_time=0s valgrind --quiet --fair-sched=yes --error-exitcode=9
  --leak-check=full --read-inline-info=no)
