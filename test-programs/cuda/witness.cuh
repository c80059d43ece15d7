// Lets a program say what it launched, from its own sizeof and values, so that a test's
// expectations owe nothing to cudatrace. It prints lines of JSON:
//   {"launched": NAME, "grid", "block", "shared_bytes", "status", "args": [{"size", "bytes"}]}
//   {"result": ...}, which is the same on every run
#pragma once
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <type_traits>
#include <vector>

#include <cuda_runtime.h>

// For calls that must succeed, in programs that need a GPU.
#define CHECK(call)                                                                        \
    do {                                                                                   \
        if (int status_ = (call)) {                                                        \
            fprintf(stderr, "%s:%d: %s returned %d\n", __FILE__, __LINE__, #call, status_); \
            exit(1);                                                                       \
        }                                                                                  \
    } while (0)

struct Shape {
    dim3 grid, block;
    size_t shared_bytes = 0;
};

template <class T> static std::string describe_argument(const T &argument) {
    std::string text = "{\"size\":" + std::to_string(sizeof argument);
    // The one byte of an empty struct has no value. Other arguments are chosen to have no padding.
    if (std::is_empty<T>::value) return text + "}";
    text += ",\"bytes\":\"";
    for (size_t i = 0; i < sizeof argument; i++) {
        char hex[3];
        snprintf(hex, sizeof hex, "%02x", reinterpret_cast<const unsigned char *>(&argument)[i]);
        text += hex;
    }
    return text + "\"}";
}

// `name` is a part of the kernel's demangled name; `status` is what the launch returned.
template <class... Args>
static void launched(const char *name, Shape shape, int status, const Args &...args) {
    std::string list;
    ((list += (list.empty() ? "" : ",") + describe_argument(args)), ...);
    printf("{\"launched\":\"%s\",\"grid\":[%u,%u,%u],\"block\":[%u,%u,%u],"
           "\"shared_bytes\":%zu,\"status\":%d,\"args\":[%s]}\n",
           name, shape.grid.x, shape.grid.y, shape.grid.z, shape.block.x, shape.block.y,
           shape.block.z, shape.shared_bytes, status, list.c_str());
    fflush(stdout);
}

// Launches with <<<>>> and says so. The arguments must have the types of the parameters.
template <class... Args>
static void launch(const char *name, void (*kernel)(Args...), Shape shape, Args... args) {
    kernel<<<shape.grid, shape.block, shape.shared_bytes>>>(args...);
    launched(name, shape, cudaGetLastError(), args...);
}

// `count` ones on the GPU. With no GPU, an address that is never read but is told from the others.
template <class T> static T *ones(size_t count) {
    static uintptr_t unused = 0x7f0000000000;
    T *device = nullptr;
    if (cudaMalloc(&device, count * sizeof(T)) != cudaSuccess) return reinterpret_cast<T *>(unused += 0x1000);
    CHECK(cudaMemcpy(device, std::vector<T>(count, T(1)).data(), count * sizeof(T), cudaMemcpyHostToDevice));
    // A small copy can return before it has landed, and not every stream waits for it.
    CHECK(cudaDeviceSynchronize());
    return device;
}

template <class T> static void print_sum(const T *device, size_t count) {
    std::vector<T> host(count);
    cudaError_t status = cudaDeviceSynchronize();
    if (status == cudaSuccess) status = cudaMemcpy(host.data(), device, count * sizeof(T), cudaMemcpyDeviceToHost);
    double sum = 0;
    for (T value : host) sum += value;
    printf("{\"result\":{\"status\":%d,\"sum\":%.17g}}\n", status, sum);
}
