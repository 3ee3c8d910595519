// Works on files in the folder that its argument names, and prints what each step gives.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define SHOW(step) printf("%s: %ld\n", #step, (long)(step))
#define FAILS(step, code) printf("%s gives %s: %d\n", #step, #code, (step) == -1 && errno == (code))

static char text[3 << 20];

static void one_file(void) {
    int file = open("a", O_RDWR | O_CREAT | O_EXCL, 0644);
    SHOW(write(file, "0123456789", 10));
    SHOW(lseek(file, -4, SEEK_END));
    SHOW(pwrite(file, "x", 1, 1));
    SHOW(read(file, text, 100));
    SHOW(pread(file, text + 4, 2, 0));
    puts(text);
    SHOW(ftruncate(file, 3));
    SHOW(fsync(file));
    FAILS(lseek(file, -9, SEEK_SET), EINVAL);
    close(file);
    FAILS(close(file), EBADF);
    FAILS(open("a", O_WRONLY | O_CREAT | O_EXCL, 0644), EEXIST);

    file = open("a", O_WRONLY | O_APPEND);
    SHOW(write(file, text, sizeof text));
    SHOW(lseek(file, 0, SEEK_CUR));
    FAILS(read(file, text, 1), EBADF);
    file = open("a", O_RDONLY);
    SHOW(read(file, text, sizeof text));
    FAILS(write(file, text, 1), EBADF);
}

static void names(void) {
    struct stat facts, other;
    struct timespec times[2] = {{5, 0}, {7, 0}};
    SHOW(rename("a", "b"));
    SHOW(symlink("b", "link"));
    SHOW(readlink("link", text, 100));
    SHOW(utimensat(AT_FDCWD, "b", times, 0));
    SHOW(stat("link", &facts) + facts.st_size + facts.st_mtime);
    SHOW(fstat(open("b", O_RDONLY), &other) + (other.st_ino == facts.st_ino));
    SHOW(lstat("link", &facts) + S_ISLNK(facts.st_mode));
    FAILS(stat("a", &facts), ENOENT);
    FAILS(open("b", O_RDONLY | O_DIRECTORY), ENOTDIR);
}

// More names than one read of a folder holds.
static void listing(void) {
    mkdir("many", 0755);
    for (int number = 0; number < 300; number++) {
        sprintf(text, "many/a-rather-long-name-%d", number);
        close(open(text, O_WRONLY | O_CREAT, 0644));
    }
    DIR *folder = opendir("many");
    int letters = 0;
    for (struct dirent *entry; (entry = readdir(folder));) letters += strlen(entry->d_name);
    SHOW(letters);
    FAILS(rmdir("many"), ENOTEMPTY);

    // As a recursive delete does, it lists another folder between two steps.
    rewinddir(folder);
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] != '.') unlinkat(dirfd(folder), entry->d_name, 0);
        DIR *other = opendir(".");
        readdir(other);
        closedir(other);
    }
    SHOW(rmdir("many"));
}

int main(int argc, char **argv) {
    if (argc != 2 || mkdir(argv[1], 0755) || chdir(argv[1])) return 1;
    one_file();
    names();
    listing();
    sprintf(text, "%s/scratch", getenv("TMPDIR"));
    SHOW(write(open(text, O_WRONLY | O_CREAT, 0644), "x", 1));
    SHOW(read(open("/dev/urandom", O_RDONLY), text, 8));
    SHOW(nanosleep(&(struct timespec){0, 1000000}, NULL));
}
