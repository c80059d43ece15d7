// Does nothing, so that only how it is linked matters.
int main(void) { return 0; }
