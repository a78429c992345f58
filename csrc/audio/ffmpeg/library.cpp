#include "audio/ffmpeg/library.h"

#include <dlfcn.h>
#include <pthread.h>

#include <mutex>
#include <optional>

#include "error.h"

namespace fastio::ffmpeg {
namespace {

// libavcodec's major versions, in which the structures of library.h have been checked.
constexpr unsigned kOldestVersion = 61, kNewestVersion = 63;
constexpr int kQuiet = -8;

// Neither this nor the library is ever released, since a reader may still hold it.
const Library* load(const std::string& path) {
  void* const handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) return nullptr;
  Library av;
#define FIND(name) \
  if (!(av.name = reinterpret_cast<decltype(av.name)>(dlsym(handle, #name)))) return nullptr
  FIND(avcodec_version);
  FIND(av_log_set_level);
  FIND(av_mallocz);
  FIND(av_free);
  FIND(av_strerror);
  FIND(av_opt_set);
  FIND(av_opt_find);
  FIND(av_frame_alloc);
  FIND(av_frame_free);
  FIND(av_packet_alloc);
  FIND(av_packet_free);
  FIND(av_packet_unref);
  FIND(avcodec_find_decoder);
  FIND(avcodec_find_decoder_by_name);
  FIND(avcodec_parameters_alloc);
  FIND(avcodec_parameters_free);
  FIND(avcodec_parameters_to_context);
  FIND(avcodec_alloc_context3);
  FIND(avcodec_free_context);
  FIND(avcodec_open2);
  FIND(avcodec_send_packet);
  FIND(avcodec_receive_frame);
  FIND(avcodec_flush_buffers);
  FIND(avio_alloc_context);
  FIND(avio_context_free);
  FIND(avformat_alloc_context);
  FIND(avformat_open_input);
  FIND(avformat_find_stream_info);
  FIND(avformat_close_input);
  FIND(av_read_frame);
  FIND(av_seek_frame);
#undef FIND
  const unsigned version = av.avcodec_version() >> 16;
  if (version < kOldestVersion || version > kNewestVersion) return nullptr;
  av.av_log_set_level(kQuiet);  // As under PyAV. Failures become errors that name the file.
  return new Library(av);
}

struct Search {
  std::mutex mutex;
  std::vector<std::string> candidates;
  std::optional<const Library*> found;

  static Search& get() {
    static Search* const search = [] {  // Never destroyed, since threads may outlive main().
      pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); },
                     [] { get().mutex.unlock(); });
      return new Search;
    }();
    return *search;
  }
};

}  // namespace

void set_candidates(std::vector<std::string> paths) {
  Search& search = Search::get();
  const std::lock_guard lock(search.mutex);
  search.candidates = std::move(paths);
  search.found.reset();
}

const Library* library() {
  Search& search = Search::get();
  const std::lock_guard lock(search.mutex);
  if (search.found) return *search.found;
  search.found = nullptr;
  for (const std::string& path : search.candidates) {
    if (*(search.found = load(path))) break;
  }
  return *search.found;
}

void check(const Library& av, int status, const char* cause) {
  if (status >= 0) return;
  char words[128] = {};
  av.av_strerror(status, words, sizeof words);
  throw ClipError(std::string(cause) + " (FFmpeg: " + words + ")");
}

}  // namespace fastio::ffmpeg
