// Preloaded, this makes every WAV file take 40 ms to open, as on a network drive.
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include <cstdarg>

extern "C" int slow_open(const char* path, int flags, ...) asm("open");
extern "C" int slow_open64(const char*, int, ...) asm("open64") __attribute__((alias("open")));

int slow_open(const char* path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  const int mode = flags & O_CREAT ? va_arg(arguments, int) : 0;
  va_end(arguments);
  if (strstr(path, ".wav")) usleep(40000);
  return openat(AT_FDCWD, path, flags, mode);
}
