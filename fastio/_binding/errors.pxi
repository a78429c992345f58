from fastio.errors import AudioError, CacheError, SettingError


cdef extern from *:
    """
    #include <new>
    #include "cache/store.h"
    #include "error.h"

    enum class Fault { kClip, kDamage, kSetting, kMemory, kOther };

    static Fault classify_current_exception(std::string& message) {
      try {
        throw;
      } catch (const std::exception& error) {
        message = error.what();
        if (dynamic_cast<const fastio::ClipError*>(&error)) return Fault::kClip;
        if (dynamic_cast<const fastio::DamageError*>(&error)) return Fault::kDamage;
        if (dynamic_cast<const std::invalid_argument*>(&error)) return Fault::kSetting;
        return dynamic_cast<const std::bad_alloc*>(&error) ? Fault::kMemory : Fault::kOther;
      }
    }
    """
    cdef enum class Fault:
        kClip, kDamage, kSetting, kMemory, kOther

    Fault classify_current_exception(string& message)


cdef int raise_python_error() except -1:
    """The handler to name in `except +`."""
    cdef string message
    cdef Fault fault = classify_current_exception(message)
    kind = (AudioError, CacheError, SettingError, MemoryError, RuntimeError)[<int>fault]
    raise kind(message.decode(errors="replace"))
