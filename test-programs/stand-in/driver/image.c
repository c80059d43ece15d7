// Finds the kernels of an image. It shares no code with cudatrace's reader, whose answers it checks.
#include "driver.h"

#include <elf.h>

static const uint32_t WRAPPER_MAGIC = 0x466243b1, FATBIN_MAGIC = 0xba55ed50;
enum { FATBIN_PTX = 1, FATBIN_ELF = 2, FATBIN_COMPRESSED = 0x2000 | 0x8000 };
enum { SYMBOL_IS_KERNEL = 0x10, SIZED_RECORD = 4, PARAMETER_V1 = 0x17, PARAMETER_V2 = 0x45 };

static uint64_t field(const char *at, size_t bytes) {
    uint64_t value = 0;
    memcpy(&value, at, bytes);
    return value;
}

static Signature *add_kernel(Image *image, const char *name, size_t length) {
    image->kernels = realloc(image->kernels, ++image->count * sizeof(Signature));
    Signature *kernel = &image->kernels[image->count - 1];
    *kernel = (Signature){.name = strndup(name, length)};
    return kernel;
}

static void set_parameter(Signature *kernel, size_t ordinal, size_t offset, size_t size) {
    if (ordinal >= kernel->count) {
        kernel->count = ordinal + 1;
        kernel->parameters = realloc(kernel->parameters, kernel->count * sizeof(Parameter));
    }
    kernel->parameters[ordinal] = (Parameter){offset, size};
}

// Reads `.param .u32 NAME` or `.param .align A .b8 NAME[N]`.
static void read_ptx_parameter(Signature *kernel, const char *text) {
    size_t alignment = 1, size = 0;
    if (sscanf(text, ".param .align %zu .b8 %*[^[][%zu]", &alignment, &size) != 2) {
        sscanf(text, ".param .%*c%zu", &size);
        alignment = size /= 8;
    }
    const Parameter *last = kernel->count ? &kernel->parameters[kernel->count - 1] : NULL;
    size_t end = last ? last->offset + last->size : 0;
    set_parameter(kernel, kernel->count, (end + alignment - 1) / alignment * alignment, size);
}

// A name runs to its parenthesis, so that tests can use names that ptxas would refuse.
static CUresult read_ptx(Image *image, const char *text) {
    REQUIRE(strstr(text, ".version"), INVALID_IMAGE);
    while ((text = strstr(text, ".entry "))) {
        const char *name = text + strlen(".entry "), *open = strchr(name, '(');
        const char *close = open ? strchr(open, ')') : NULL;
        REQUIRE(close, INVALID_PTX);
        Signature *kernel = add_kernel(image, name, open - name);
        for (text = open; (text = memmem(text, close - text, ".param ", 7)); text++) read_ptx_parameter(kernel, text);
        text = close;
    }
    return CUDA_SUCCESS;
}

static CUresult read_opaque(Image *image, const char *bytes) {
    char *text = strdup(bytes + strlen(STAND_IN_OPAQUE));
    for (char *at = text; *at; at++) *at ^= 0x80;
    CUresult result = read_ptx(image, text);
    free(text);
    return result;
}

static void read_cubin_records(Signature *kernel, const char *at, const char *end) {
    while (at < end) {
        bool sized = at[0] == SIZED_RECORD;
        if (sized && (at[1] == PARAMETER_V1 || at[1] == PARAMETER_V2)) {
            size_t size = at[1] == PARAMETER_V1 ? field(at + 12, 4) >> 18 : field(at + 12, 2);
            set_parameter(kernel, field(at + 8, 2), field(at + 10, 2), size);
        }
        at += 4 + (sized ? field(at + 2, 2) : 0);
    }
}

static CUresult read_cubin(Image *image, const char *bytes) {
    const Elf64_Ehdr *header = (const void *)bytes;
    const Elf64_Shdr *sections = (const void *)(bytes + header->e_shoff);
    const Elf64_Shdr *end = sections + header->e_shnum, *table = sections;
    while (table < end && table->sh_type != SHT_SYMTAB) table++;
    REQUIRE(table < end, INVALID_IMAGE);
    const Elf64_Sym *symbols = (const void *)(bytes + table->sh_offset);
    for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++) {
        if (!(symbols[i].st_other & SYMBOL_IS_KERNEL) || symbols[i].st_shndx == SHN_UNDEF) continue;
        if (ELF64_ST_TYPE(symbols[i].st_info) != STT_FUNC) continue;
        const char *name = bytes + sections[table->sh_link].sh_offset + symbols[i].st_name;
        Signature *kernel = add_kernel(image, name, strlen(name));
        for (const Elf64_Shdr *info = sections; info < end; info++) {
            const char *records = bytes + info->sh_offset;
            if (info->sh_type == SHT_LOPROC && info->sh_info == symbols[i].st_shndx)
                read_cubin_records(kernel, records, records + info->sh_size);
        }
    }
    return CUDA_SUCCESS;
}

// Takes the sm_90 cubin, else the last PTX.
static CUresult read_fatbin(Image *image, const char *bytes) {
    const char *entry = bytes + 16, *end = entry + field(bytes + 8, 8), *ptx = NULL;
    for (; entry < end; entry += field(entry + 4, 4) + field(entry + 8, 8)) {
        const char *payload = entry + field(entry + 4, 4);
        if (field(entry + 40, 8) & FATBIN_COMPRESSED) continue;
        if (field(entry, 2) == FATBIN_ELF && field(entry + 28, 4) == 90) return read_cubin(image, payload);
        if (field(entry, 2) == FATBIN_PTX) ptx = payload;
    }
    return ptx ? read_ptx(image, ptx) : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

static CUresult read_any(Image *image, const char *bytes) {
    if (strnlen(bytes, 4) < 4) return CUDA_ERROR_INVALID_IMAGE;
    if (field(bytes, 4) == WRAPPER_MAGIC) return read_fatbin(image, (char *)field(bytes + 8, 8));
    if (field(bytes, 4) == FATBIN_MAGIC) return read_fatbin(image, bytes);
    if (!memcmp(bytes, ELFMAG, SELFMAG)) return read_cubin(image, bytes);
    if (!memcmp(bytes, STAND_IN_OPAQUE, 4)) return read_opaque(image, bytes);
    return read_ptx(image, bytes);
}

CUresult read_image(Image *image, const void *bytes) {
    REQUIRE(bytes, INVALID_VALUE);
    *image = (Image){0};
    CUresult result = read_any(image, bytes);
    if (result != CUDA_SUCCESS) free_image(image);
    return result;
}

CUresult read_file(char **bytes, size_t *size, const char *path) {
    REQUIRE(path, INVALID_VALUE);
    FILE *file = fopen(path, "rbe");
    REQUIRE(file, FILE_NOT_FOUND);
    fseek(file, 0, SEEK_END);
    size_t length = ftell(file);
    rewind(file);
    *bytes = calloc(length + 1, 1);
    *size = fread(*bytes, 1, length, file);
    fclose(file);
    return CUDA_SUCCESS;
}

void free_image(Image *image) {
    for (Signature *kernel = image->kernels; kernel < image->kernels + image->count; kernel++) {
        // Whoever kept the name that cuFuncGetName returned now reads nonsense.
        memset(kernel->name, '?', strlen(kernel->name));
        free(kernel->name);
        free(kernel->parameters);
    }
    free(image->kernels);
}
