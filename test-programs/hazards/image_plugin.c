// A plugin that holds an image in its read-only data. WIDTH is its kernel's parameter's, in bits.
#define TEXT(bits) #bits
#define IMAGE(bits) \
    ".version 8.1\n.target sm_75\n.address_size 64\n.visible .entry twin(.param .u" TEXT(bits) " p) { ret; }\n"

const char image[] = IMAGE(WIDTH);
