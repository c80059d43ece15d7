// Builds that differ in -DROOM have the same return address, and frames of different sizes.
void call(void (*body)(void)) {
    volatile char room[ROOM];
    room[0] = 0;
    body();
    room[0]++;
}
