/* Stands in for a program that calls hipBLASLt. */
#include <stdio.h>

int main(void) {
    puts("built for " BUILT_FOR);
    return 0;
}
