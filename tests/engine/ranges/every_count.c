/* The stand-in's program, calling one weight with each token count up to its argument. It checks every product. */
#define main scenarios
#include "app.c"
#undef main

int main(int count, char **arguments) {
    void *handle;
    cuCtxSetCurrent(1), cublasCreate_v2(&handle);
    for (int n = 1; n <= atoi(arguments[count - 1]); n++) GEMM(.n = n), say("count");
    return cublasDestroy_v2(handle);
}
