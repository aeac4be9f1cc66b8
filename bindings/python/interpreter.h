// Giving up and taking the GIL, in a way that survives the interpreter's exit.
//
// Before Python 3.14, a daemon thread that asks for the GIL during the exit is ended with
// pthread_exit. That unwinds its stack, which aborts the process at the first C++ destructor, and
// would release Python objects without the GIL. So such a thread sleeps for good, as it does
// in 3.14.
#pragma once

#include <nanobind/nanobind.h>

#include <unistd.h>

#include <atomic>
#include <utility>
#include <vector>

namespace weft::python {

/// Set once there is no interpreter left to call.
inline std::atomic<bool> has_exited = false;

/// `call` goes straight to Python's C API, which throws nothing but pthread_exit's unwinding.
template <class Call>
auto sleeping_at_exit(Call call) noexcept
{
    try {
        return call();
    } catch (...) {
        for (;;) {
            pause();
        }
    }
}

/// The thread does without the GIL while this lives.
class WithoutGil {
public:
    WithoutGil() : state_(PyEval_SaveThread()) { current_ = this; }
    WithoutGil(const WithoutGil&) = delete;
    WithoutGil& operator=(const WithoutGil&) = delete;

    ~WithoutGil()
    {
        current_ = nullptr;
        sleeping_at_exit([this] {
            PyEval_RestoreThread(state_);
            for (PyObject* object : released_) {
                Py_DECREF(object);
            }
        });
    }

    /// Drops a reference, with or without the GIL. Within a call to the agent that is put off until
    /// the call returns, since a thread that went to sleep in it would keep the agent from closing.
    static void release(PyObject* object)
    {
        if (current_ != nullptr) {
            current_->released_.push_back(object);
        } else if (!has_exited) {
            sleeping_at_exit([object] {
                const PyGILState_STATE before = PyGILState_Ensure();
                Py_DECREF(object);
                PyGILState_Release(before);
            });
        }
    }

private:
    static inline thread_local WithoutGil* current_ = nullptr;
    PyThreadState* state_;
    std::vector<PyObject*> released_;
};

/// The items of an iterable. A generator runs Python code, in which the thread may wait.
inline nanobind::object items_of(nanobind::handle iterable)
{
    PyObject* items = sleeping_at_exit([&] { return PySequence_Tuple(iterable.ptr()); });
    if (items == nullptr) {
        throw nanobind::python_error();
    }
    return nanobind::steal(items);
}

} // namespace weft::python
