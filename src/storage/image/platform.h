/* This machine, as images, registries and clusters name it. */
#pragma once

#if defined(__x86_64__)
#define PLATFORM_ARCHITECTURE "amd64"
#define PLATFORM_BASELINE "v1" /* The variant that every such processor runs. */
#elif defined(__aarch64__)
#define PLATFORM_ARCHITECTURE "arm64"
#define PLATFORM_BASELINE "v8"
#else
#error "Add this architecture's name in OCI images."
#endif
