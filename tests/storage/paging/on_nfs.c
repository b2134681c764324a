/* Preloaded, it has every file seem to lie on NFS, which takes a server and privileges to mount. */
#include <linux/magic.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

int fstatfs(int fd, struct statfs* system) {
  const int failed = syscall(SYS_fstatfs, fd, system);
  system->f_type = NFS_SUPER_MAGIC;
  return failed;
}
