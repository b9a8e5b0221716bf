// Verilator's run-time library, as one translation unit. The harness defines how a design stops.
void vl_stop_maybe(const char* file, int line, const char* scope, bool only_error);

// What a design prints would land in the middle of cargo-leak's own output.
#define VL_PRINTF(...) 0

#include "verilated.cpp"
#include "verilated_threads.cpp"
