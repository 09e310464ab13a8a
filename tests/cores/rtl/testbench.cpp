// Clocks the core until it stores to EXIT.
// Reads "address word" pairs in hex. Prints the clock count at each store to MARK, then "memory",
// and then the pairs again.
#include <cstdint>
#include <cstdio>
#include <unordered_map>

#include "Vtop.h"

constexpr uint32_t MARK = 0xFFFFFFF0, EXIT = 0xFFFFFFF4;
constexpr long CLOCK_LIMIT = 20000000;

int main() {
    std::unordered_map<uint32_t, uint32_t> memory;
    for (uint32_t address, word; scanf("%x %x", &address, &word) == 2;) memory[address] = word;

    Vtop top;
    for (long clocks = 0; clocks < CLOCK_LIMIT; clocks++) {
        top.running = clocks == 0 || clocks > 5;  // the reset needs a falling edge
        top.clock = 0;
        top.eval();
        const uint32_t address = top.address & ~3u;
        if (top.fetch) top.fetch_word = memory[top.fetch_address & ~3u];
        if (top.access) top.read_word = memory[address];
        if (clocks > 5 && top.access && top.writes) {
            if (address == MARK) printf("%ld\n", clocks);
            if (address == EXIT) {
                puts("memory");
                for (const auto &[at, word] : memory) printf("%x %x\n", at, word);
                return 0;
            }
            uint32_t mask = 0;
            for (int byte = 0; byte < 4; byte++) mask |= (top.bytes >> byte & 1) * (255u << 8 * byte);
            memory[address] = (memory[address] & ~mask) | (top.written_word & mask);
        }
        top.clock = 1;
        top.eval();
    }
    return 1;
}
