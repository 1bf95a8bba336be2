/* The kernel's half of the tracer. One object, so that all programs share the maps and the ring. */
#include "batches.h"
#include "interrupt.h"
#include "libraries.h"
#include "lifecycle.h"
#include "native.h"
#include "waits.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
