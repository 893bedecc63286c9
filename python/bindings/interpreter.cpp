#include "interpreter.h"

#include <chrono>
#include <exception>
#include <filesystem>
#include <new>
#include <system_error>
#include <thread>

#include "nybble/error.h"

namespace nybble::python {
namespace {

PyThreadState*& released_state() {
  thread_local PyThreadState* state = nullptr;
  return state;
}

int& forks() {
  static int count = 0;
  return count;
}

// Before 3.14, Python ends a thread that asks for the GIL during shutdown by unwinding its stack,
// which aborts at the first destructor. So stop the unwinding here and sleep, as 3.14 does.
NB_NOINLINE void take_gil() {
  struct Trap {
    Trap() = default;
    Trap(const Trap&) = delete;
    Trap& operator=(const Trap&) = delete;
    ~Trap() {
      while (armed) std::this_thread::sleep_for(std::chrono::hours(1));
    }
    bool armed = true;
  } trap;
  PyEval_RestoreThread(released_state());
  trap.armed = false;
}

const char* class_name(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_argument:
      return "InvalidArgumentError";
    case ErrorKind::not_found:
      return "NotFoundError";
    case ErrorKind::bad_file:
      return "BadFileError";
    case ErrorKind::unsupported:
      return "UnsupportedError";
    case ErrorKind::out_of_memory:
      return "OutOfMemoryError";
    case ErrorKind::io:
      return "FileError";
    case ErrorKind::network:
      return "NetworkError";
    case ErrorKind::device:
      return "DeviceError";
    case ErrorKind::cancelled:
      return "CancelledError";
    case ErrorKind::internal:
      break;
  }
  return "InternalError";
}

nb::object error_class(const char* name) {
  return nb::module_::import_("nybble.errors").attr(name);
}

void set_error(const char* name, std::string_view message) {
  PyErr_SetObject(error_class(name).ptr(), lossy_text(message).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    set_error(class_name(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    set_error("OutOfMemoryError", "out of memory; try a smaller context, low-bit type or model");
  } catch (const std::filesystem::filesystem_error& error) {
    set_error("FileError", error.what());
  } catch (const std::exception& error) {
    set_error("InternalError", error.what());
  }
}

}  // namespace

Unlocked::Unlocked() { released_state() = PyEval_SaveThread(); }
Unlocked::~Unlocked() { take_gil(); }

Relocked::Relocked() { take_gil(); }
Relocked::~Relocked() { released_state() = PyEval_SaveThread(); }

void check_signals() {
  if (PyErr_CheckSignals() != 0) nb::raise_python_error();
}

void warn(std::string_view message) {
  // Level 1 is the package's function that called the extension; 2 is its caller.
  nb::module_::import_("warnings")
      .attr("warn")(lossy_text(message), error_class("NybbleWarning"), 2);
}

void poll_signals() {
  const Relocked guard;
  check_signals();
}

void relock_and_warn(std::string_view message) {
  const Relocked guard;
  warn(message);
}

std::string_view utf8(const nb::str& text) {
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (bytes != nullptr) return {bytes, static_cast<std::size_t>(size)};
  if (PyErr_ExceptionMatches(PyExc_UnicodeError) == 0) nb::raise_python_error();
  PyErr_Clear();
  throw Error(ErrorKind::invalid_argument,
              "the text holds a lone surrogate; check the encoding that it was read with");
}

nb::str lossy_text(std::string_view bytes) {
  PyObject* text =
      PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "backslashreplace");
  if (text == nullptr) nb::raise_python_error();
  return nb::steal<nb::str>(text);
}

int fork_depth() { return forks(); }

void fail_as_forked() {
  set_error("ForkError",
            "this model was loaded before the process forked, and its threads stayed behind; load "
            "it in the child, or start processes with multiprocessing's \"spawn\" method");
  nb::raise_python_error();
}

void attach_to_interpreter() {
  nb::register_exception_translator(translate);
  const nb::module_ os = nb::module_::import_("os");
  if (nb::hasattr(os, "register_at_fork")) {
    os.attr("register_at_fork")(nb::arg("after_in_child") = nb::cpp_function([] { ++forks(); }));
  }
}

}  // namespace nybble::python
