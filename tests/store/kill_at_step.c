// Preloaded into the runner, kills it at step KILL_AT_STEP. Each commit is two steps: the moment
// before it, and the moment after.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static atomic_int steps, is_writing;

static void step(void) {
  if (++steps == atoi(getenv("KILL_AT_STEP"))) raise(SIGKILL);
}

// SQLite writes a transaction to its log, and then waits for the disk.
ssize_t pwrite64(int file, const void *data, size_t size, off64_t at) {
  if (!atomic_exchange(&is_writing, 1)) step();
  return REAL(pwrite64)(file, data, size, at);
}

int fsync(int file) {
  int result = REAL(fsync)(file);
  if (atomic_exchange(&is_writing, 0)) step();
  return result;
}

int fdatasync(int file) { return fsync(file); }

// PostgreSQL is sent the word, and answers with it.
ssize_t send(int socket, const void *data, size_t size, int flags) {
  if (memmem(data, size, "COMMIT", 7)) step();
  return REAL(send)(socket, data, size, flags);
}

ssize_t recv(int socket, void *data, size_t size, int flags) {
  ssize_t got = REAL(recv)(socket, data, size, flags);
  if (got > 0 && memmem(data, got, "COMMIT", 7)) step();
  return got;
}
