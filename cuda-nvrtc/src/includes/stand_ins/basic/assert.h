// NVRTC has `assert` built in, but defines it before the source can define `NDEBUG`. As in C, this
// header has no guard, so that each include reads `NDEBUG` again.
#undef assert
#ifdef NDEBUG
#define assert(...) (static_cast<void>(0))
#else
#define assert(...) \
    ((__VA_ARGS__) ? static_cast<void>(0) \
                   : __assertfail(#__VA_ARGS__, __FILE__, __LINE__, __PRETTY_FUNCTION__, sizeof(char)))
#endif
