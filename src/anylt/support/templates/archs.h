/* @BANNER@
 *
 *   int anylt_is_arch_supported(const char *backend, const char *arch);     1 for yes, else 0
 *   anylt_answer anylt_arch_support(const char *backend, const char *arch); tells "no" from "unknown"
 *
 * Both read the installed library's files on each call, and load nothing. Where there is no library file (it is
 * absent, or linked statically), and for triton, they answer from the lists below.
 * C99 or C++11, on Linux. Nothing needs linking, and any thread may call them.
 */
#ifndef ANYLT_ARCHS_H
#define ANYLT_ARCHS_H

#include <dirent.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#if defined __STRICT_ANSI__ && !defined __cplusplus
char *realpath(const char *, char *); /* -std=c99 hides it */
#endif

typedef enum { ANYLT_NO, ANYLT_YES, ANYLT_UNKNOWN } anylt_answer;

/* The supported architectures when this file was generated, parted by semicolons. */
@MACROS@

enum { ANYLT_NAME_BYTES_ = @NAME_BYTES@, ANYLT_PATH_BYTES_ = 4096, ANYLT_MAX_DEPTH_ = @MAX_DEPTH@ };

typedef struct {
    const char *name, *supported, *unsupported, *unknown;
    anylt_answer unlisted;
    int cuda, hip;
    /* The library's file name, the variable that names its file, those that name a prefix, the usual prefix. */
    const char *stem, *path_variable, *prefix_variables, *prefix;
} anylt_backend_;

static inline const anylt_backend_ *anylt_backend_named_(const char *name) {
    static const anylt_backend_ backends[] = {
@BACKENDS@
    };
    for (size_t i = 0; name && i < sizeof backends / sizeof *backends; i++)
        if (!strcmp(name, backends[i].name)) return &backends[i];
    return NULL;
}

/* Names */

static inline int anylt_skip_(const char **text, const char *word) {
    size_t length = strlen(word);
    if (strncmp(*text, word, length)) return 0;
    *text += length;
    return 1;
}

/* Copies the next item of a list and moves past it. An item too long for `item` comes out empty. */
static inline int anylt_next_(const char **list, const char *separators, char *item, size_t size) {
    *list += strspn(*list, separators);
    size_t length = strcspn(*list, separators), kept = length < size ? length : 0;
    memcpy(item, *list, kept);
    item[kept] = 0;
    *list += length;
    return length > 0;
}

static inline int anylt_canonical_amd_(const char *text, char *arch) {
    const char *rest = text + 3;
    size_t digits = strspn(rest, "0123456789"), hex = strspn(rest, "0123456789abcdef");
    if (!digits || *rest == '0') return 0;
    rest += hex;
    if (hex < 3 || hex > 4 || digits + 1 < hex) {
        if (hex > 2 || digits < hex) return 0;
        if (rest[0] == '-' && rest[1] >= '0' && rest[1] <= '9') rest += 2;
        if (!anylt_skip_(&rest, "-generic")) return 0;
    }
    memcpy(arch, text, (size_t)(rest - text));
    arch[rest - text] = 0;
    while (anylt_skip_(&rest, ":xnack") || anylt_skip_(&rest, "-xnack") || anylt_skip_(&rest, ":sramecc") ||
           anylt_skip_(&rest, "-sramecc"))
        rest += *rest == '+' || (*rest == '-' && (rest[1] < 'a' || rest[1] > 'z'));
    anylt_skip_(&rest, "-real");
    return !*rest;
}

static inline int anylt_canonical_nvidia_(const char *rest, char *arch) {
    (void)(anylt_skip_(&rest, "sm_") || anylt_skip_(&rest, "sm") || anylt_skip_(&rest, "compute_"));
    size_t digits = strspn(rest, "0123456789");
    size_t dotted = rest[digits] == '.' && strspn(rest + digits + 1, "0123456789") == 1;
    if (*rest == '0' || digits + dotted < 2 || digits + dotted > 3) return 0;
    snprintf(arch, ANYLT_NAME_BYTES_, "sm_%.*s%.*s", (int)digits, rest, (int)dotted, rest + digits + dotted);
    rest += digits + 2 * dotted;
    rest += *rest == 'a' || *rest == 'f';
    (void)(anylt_skip_(&rest, "-real") || anylt_skip_(&rest, "-virtual") || anylt_skip_(&rest, "+ptx"));
    return !*rest;
}

/* Writes "gfx942" or "sm_90" for GFX942, gfx942:xnack-, sm_90a, 9.0 and the like. Returns 0 for anything else. */
static inline int anylt_canonical_(const char *spelling, char *arch) {
    char text[ANYLT_NAME_BYTES_], more[ANYLT_NAME_BYTES_];
    if (!spelling || !anylt_next_(&spelling, " \t\r\n", text, sizeof text) ||
        anylt_next_(&spelling, " \t\r\n", more, sizeof more))
        return 0;
    for (char *letter = text; *letter; letter++)
        if (*letter >= 'A' && *letter <= 'Z') *letter = (char)(*letter - 'A' + 'a');
    return strncmp(text, "gfx", 3) ? anylt_canonical_nvidia_(text, arch) : anylt_canonical_amd_(text, arch);
}

/* Whether a list names `arch`; with NULL, whether it names any architecture. */
static inline int anylt_lists_(const char *list, const char *arch) {
    char item[ANYLT_NAME_BYTES_], name[ANYLT_NAME_BYTES_];
    while (anylt_next_(&list, "; \t\r\n\"", item, sizeof item))
        if (anylt_canonical_(item, name) && (!arch || !strcmp(name, arch))) return 1;
    return 0;
}

/* Files */

static inline int anylt_join_(char *path, const char *folder, const char *name) {
    size_t head = strlen(folder), tail = strlen(name);
    if (head + tail + 2 > ANYLT_PATH_BYTES_) return 0;
    memmove(path, folder, head);
    path[head] = '/';
    memcpy(path + head + 1, name, tail + 1);
    return 1;
}

static inline int anylt_is_file_(const char *path) {
    struct stat status;
    return !stat(path, &status) && S_ISREG(status.st_mode);
}

/* The little-endian number at `offset`, or UINT64_MAX past the file's end. */
static inline uint64_t anylt_number_(FILE *file, uint64_t offset, size_t size) {
    unsigned char bytes[8];
    uint64_t number = 0;
    if (offset >> 62 || fseek(file, (long)offset, SEEK_SET) || fread(bytes, 1, size, file) != size) return UINT64_MAX;
    while (size--) number = number << 8 | bytes[size];
    return number;
}

/* A 64-bit shared library whose section table, which comes last, is all there. */
static inline int anylt_is_whole_(const char *path) {
    FILE *file = anylt_is_file_(path) ? fopen(path, "rb") : NULL;
    if (!file) return 0;
    uint64_t end = anylt_number_(file, 40, 8) + anylt_number_(file, 58, 2) * anylt_number_(file, 60, 2);
    int whole = anylt_number_(file, 0, 6) == 0x0102464c457f && anylt_number_(file, end > 64 ? end - 1 : 63, 1) < 256;
    fclose(file);
    return whole;
}

/* Keeps `candidate` if it is whole, which ends the search, or the first. */
static inline int anylt_consider_(const char *candidate, char *path) {
    int whole = anylt_is_whole_(candidate);
    if ((whole || !*path) && strlen(candidate) < ANYLT_PATH_BYTES_) strcpy(path, candidate);
    return whole;
}

static inline int anylt_find_in_(const char *folder, const char *stem, char *path) {
    char candidate[ANYLT_PATH_BYTES_];
    long newest = -1;
    DIR *listing = opendir(folder);
    if (!listing) return 0;
    for (struct dirent *entry; (entry = readdir(listing));) {
        const char *version = entry->d_name;
        if (!anylt_skip_(&version, stem) || (*version && *version != '.')) continue;
        long major = *version ? strtol(version + 1, NULL, 10) : 0;
        if (!anylt_join_(candidate, folder, entry->d_name) || (newest >= 0 && major <= newest)) continue;
        if (anylt_consider_(candidate, path)) newest = major;
    }
    closedir(listing);
    return newest >= 0;
}

static inline int anylt_find_under_(const char *prefix, const char *stem, char *path) {
    char folder[ANYLT_PATH_BYTES_];
    return prefix && *prefix &&
           ((anylt_join_(folder, prefix, "lib") && anylt_find_in_(folder, stem, path)) ||
            (anylt_join_(folder, prefix, "lib64") && anylt_find_in_(folder, stem, path)));
}

static inline int anylt_find_loaded_(const char *stem, char *path) {
    char line[ANYLT_PATH_BYTES_ + 128];
    int found = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps) return 0;
    while (!found && fgets(line, sizeof line, maps)) {
        line[strcspn(line, "\n")] = 0;
        const char *name = strrchr(line, '/');
        found = name && !strncmp(name + 1, stem, strlen(stem)) && anylt_consider_(strchr(line, '/'), path);
    }
    fclose(maps);
    return found;
}

/* Leaves `path` empty if there is no library. The copy that this process has loaded comes first. */
static inline void anylt_find_library_(const anylt_backend_ *backend, char *path) {
    char item[ANYLT_PATH_BYTES_];
    const char *list = getenv(backend->path_variable);
    *path = 0;
    if (list && *list) {
        anylt_consider_(list, path);
        return;
    }
    if (anylt_find_loaded_(backend->stem, path)) return;
    for (list = getenv("LD_LIBRARY_PATH"); list && anylt_next_(&list, ":", item, sizeof item);)
        if (anylt_find_in_(item, backend->stem, path)) return;
    for (list = backend->prefix_variables; anylt_next_(&list, ";", item, sizeof item);)
        if (anylt_find_under_(getenv(item), backend->stem, path)) return;
    for (list = @SYSTEM_FOLDERS@; anylt_next_(&list, ";", item, sizeof item);)
        if (anylt_find_in_(item, backend->stem, path)) return;
    anylt_find_under_(backend->prefix, backend->stem, path);
}

static inline int anylt_beside_(char *path, const char *library, const char *name) {
    char folder[ANYLT_PATH_BYTES_] = ".";
    const char *slash = strrchr(library, '/');
    if (slash) snprintf(folder, sizeof folder, "%.*s", (int)(slash - library), library);
    return anylt_join_(path, folder, name);
}

/* `name` beside the library, or else beside the file that it is a link to. */
static inline int anylt_installed_with_(char *path, const char *library, const char *name) {
    char target[ANYLT_PATH_BYTES_];
    struct stat status;
    return (anylt_beside_(path, library, name) && !stat(path, &status)) ||
           anylt_beside_(path, realpath(library, target) ? target : library, name);
}

/* hipBLASLt has an index file of kernels for each architecture. */

enum { ANYLT_SAW_IT_ = 1, ANYLT_SAW_OTHERS_ = 2, ANYLT_SAW_NO_NAMES_ = 4 };

static inline int anylt_scan_kernels_(const char *folder, const char *arch, int depth) {
    char path[ANYLT_PATH_BYTES_], name[ANYLT_NAME_BYTES_];
    int seen = 0;
    DIR *listing = opendir(folder);
    if (!listing) return errno == EACCES ? ANYLT_SAW_NO_NAMES_ : 0;
    for (struct dirent *entry; !(seen & ANYLT_SAW_IT_) && (entry = readdir(listing));) {
        const char *rest = entry->d_name, *suffix = strchr(rest, '.');
        if (suffix == rest || !anylt_join_(path, folder, rest)) continue;
        if (!anylt_skip_(&rest, "TensileLibrary")) {
            if (depth) seen |= anylt_scan_kernels_(path, arch, depth - 1);
        } else if (suffix && (!strcmp(suffix, ".dat") || !strcmp(suffix, ".dat.zlib") || !strcmp(suffix, ".yaml")) &&
                   anylt_is_file_(path)) {
            if (rest == suffix) seen |= ANYLT_SAW_NO_NAMES_;
            if (!anylt_skip_(&rest, "_lazy_") && !anylt_skip_(&rest, "_")) continue;
            anylt_next_(&rest, ".", name, sizeof name);
            seen |= anylt_lists_(name, arch) ? ANYLT_SAW_IT_ : anylt_lists_(name, NULL) ? ANYLT_SAW_OTHERS_ : 0;
        }
    }
    closedir(listing);
    return seen;
}

static inline anylt_answer anylt_tensile_support_(const char *folder, const char *arch) {
    int seen = anylt_scan_kernels_(folder, arch, ANYLT_MAX_DEPTH_);
    return seen & ANYLT_SAW_IT_ ? ANYLT_YES : seen == ANYLT_SAW_NO_NAMES_ ? ANYLT_UNKNOWN : ANYLT_NO;
}

/* hipTensor installs its list for CMake, from release 2.2 on. */

static inline anylt_answer anylt_hiptensor_support_(const char *library, const char *arch) {
    char path[ANYLT_PATH_BYTES_], text[16384];
    if (!anylt_installed_with_(path, library, @HIPTENSOR_LIST@) || !anylt_is_file_(path))
        return anylt_lists_(@HIPTENSOR_BEFORE_LISTS@, arch) ? ANYLT_YES : ANYLT_NO;
    FILE *file = fopen(path, "r");
    if (!file) return ANYLT_UNKNOWN;
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    for (char *comment; (comment = strchr(text, '#'));) memset(comment, ' ', strcspn(comment, "\n"));
    char *names = strstr(text, "SUPPORTED_ARCHITECTURES");
    if (!names) return ANYLT_UNKNOWN;
    names[strcspn(names, ")")] = 0;
    return anylt_lists_(names, arch) ? ANYLT_YES : anylt_lists_(names, NULL) ? ANYLT_NO : ANYLT_UNKNOWN;
}

/* cuBLASLt holds its GPU code in containers in one section; each image's header names its architecture. */

static inline anylt_answer anylt_scan_images_(FILE *file, uint64_t position, uint64_t end, uint64_t wanted) {
    int portable = position >= end;
    while (position < end) {
        uint64_t header = anylt_number_(file, position + 6, 2), size = anylt_number_(file, position + 8, 8);
        if (anylt_number_(file, position, 4) != 0xBA55ED50 || header < 16 || (header | size) >> 48) return ANYLT_UNKNOWN;
        uint64_t image = position + header;
        for (position = image + size; image < position; image += header + size) {
            uint64_t is_ptx = anylt_number_(file, image, 2) == 1, capability = anylt_number_(file, image + 28, 4);
            header = anylt_number_(file, image + 4, 4);
            size = anylt_number_(file, image + 8, 8);
            if (header < 32 || (header | size | capability) >> 48) return ANYLT_UNKNOWN;
            if (capability > wanted) continue;
            if (!is_ptx && capability / 10 == wanted / 10) return ANYLT_YES;
            portable |= (int)is_ptx;
        }
        position = (position + 7) / 8 * 8;
    }
    return portable ? ANYLT_UNKNOWN : ANYLT_NO;
}

static inline anylt_answer anylt_cuda_code_support_(const char *library, const char *arch) {
    anylt_answer answer = ANYLT_UNKNOWN;
    FILE *file = fopen(library, "rb");
    if (!file) return answer;
    uint64_t table = anylt_number_(file, 40, 8), step = anylt_number_(file, 58, 2), count = anylt_number_(file, 60, 2);
    uint64_t names = anylt_number_(file, table + step * anylt_number_(file, 62, 2) + 24, 8);
    for (uint64_t section = table; section < table + step * count; section += step) {
        uint64_t name = names + anylt_number_(file, section, 4), start = anylt_number_(file, section + 24, 8);
        /* ".nv_fatb" and "in" with its terminator */
        if (anylt_number_(file, name, 8) == 0x627461665f766e2e && anylt_number_(file, name + 8, 3) == 0x6e69)
            answer = anylt_scan_images_(file, start, start + anylt_number_(file, section + 32, 8),
                                        strtoul(arch + 3, NULL, 10));
    }
    fclose(file);
    return answer;
}

/* The interface */

static inline anylt_answer anylt_arch_support(const char *backend, const char *arch) {
    char name[ANYLT_NAME_BYTES_], library[ANYLT_PATH_BYTES_] = "", kernels[ANYLT_PATH_BYTES_];
    const anylt_backend_ *found = anylt_backend_named_(backend);
    if (!found || !anylt_canonical_(arch, name)) return ANYLT_UNKNOWN;
    if (!(*name == 'g' ? found->hip : found->cuda)) return ANYLT_NO;
    if (*found->stem) anylt_find_library_(found, library);
    if (*library && !anylt_is_whole_(library)) return ANYLT_NO;
    if (!strcmp(backend, "hipblaslt")) {
        const char *chosen = getenv(@KERNELS_VARIABLE@);
        if (chosen && *chosen) return anylt_tensile_support_(chosen, name);
        if (*library && anylt_installed_with_(kernels, library, "hipblaslt"))
            return anylt_tensile_support_(kernels, name);
    } else if (*library) {
        return found->hip ? anylt_hiptensor_support_(library, name) : anylt_cuda_code_support_(library, name);
    }
    if (anylt_lists_(found->supported, name)) return ANYLT_YES;
    if (anylt_lists_(found->unsupported, name)) return ANYLT_NO;
    return anylt_lists_(found->unknown, name) ? ANYLT_UNKNOWN : found->unlisted;
}

static inline int anylt_is_arch_supported(const char *backend, const char *arch) {
    return anylt_arch_support(backend, arch) == ANYLT_YES;
}

#endif
