// When a thread ends, MinGW's runtime frees its thread_local objects and only then destroys them.
// Both steps hang on pthread keys, which are served in the order of their making. This replaces the
// runtime's list of destructors with one whose key is made first.
#if defined(__MINGW32__)

#include <pthread.h>

#include <memory>
#include <new>

namespace nybble {
namespace {

struct ThreadDestructor {
  void (*destroy)(void*);
  void* object;
  ThreadDestructor* earlier;
};

pthread_key_t thread_destructors;

void run_thread_destructors(void* latest) {
  pthread_setspecific(thread_destructors, latest);
  // A destructor may add another.
  while (void* next = pthread_getspecific(thread_destructors)) {
    const std::unique_ptr<ThreadDestructor> entry(static_cast<ThreadDestructor*>(next));
    pthread_setspecific(thread_destructors, entry->earlier);
    entry->destroy(entry->object);
  }
}

// Before every static object, and so before the first use of a thread_local one.
__attribute__((constructor(101))) void make_thread_destructors_key() {
  pthread_key_create(&thread_destructors, run_thread_destructors);
}

}  // namespace

extern "C" int __cxa_thread_atexit(void (*destroy)(void*), void* object,
                                   void* /*module*/) noexcept {
  auto* const earlier = static_cast<ThreadDestructor*>(pthread_getspecific(thread_destructors));
  auto* const entry = new (std::nothrow) ThreadDestructor{destroy, object, earlier};
  return entry == nullptr ? -1 : pthread_setspecific(thread_destructors, entry);
}

}  // namespace nybble

#endif
