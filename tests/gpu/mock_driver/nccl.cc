// NCCL. Every message is a file, so the ranks may be in any processes.
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <string>

#include "device.h"

namespace {

constexpr int kInvalidArgument = 4, kInvalidUsage = 5, kInProgress = 7, kSum = 0;
enum { kU8 = 1, kU32 = 3, kU64 = 5, kF32 = 7, kF64 = 8 };

struct Id { char directory[128]; };
struct Config { size_t size; unsigned magic, version; int blocking; };

// `add` says how to combine a message that arrives with what is there; without it, it is copied.
struct Message {
  std::string file;
  char* address;
  size_t bytes;
  void (*add)(char*, const char*, size_t);
};

// Never destroyed, since queued work may outlive it.
struct Communicator {
  std::string directory;
  int rank, ranks, device;
  bool is_blocking;
  std::map<int, int> sent, received;
  std::vector<Message> outgoing, incoming;
  Stream* stream;
  // What a group has asked for is queued only when this is next polled.
  bool pending;
  std::atomic<bool> aborted;

  std::string file(int from, int to, int number) const {
    return directory + "/" + std::to_string(from) + "-" + std::to_string(to) + "-" + std::to_string(number);
  }
};

thread_local int depth;
thread_local std::vector<Communicator*> grouped;

template <class T> void add(char* sum, const char* term, size_t bytes) {
  for (size_t n = 0; n < bytes / sizeof(T); ++n) reinterpret_cast<T*>(sum)[n] += reinterpret_cast<const T*>(term)[n];
}

const std::map<int, std::pair<size_t, decltype(Message::add)>> kTypes = {
    {kU8, {1, add<uint8_t>}}, {kU32, {4, add<uint32_t>}}, {kU64, {8, add<uint64_t>}},
    {kF32, {4, add<float>}},  {kF64, {8, add<double>}},
};

// Records a message of `count` elements, from or to chunk `chunk_index` of `array`.
int record_message(Communicator* comm, Stream* stream, bool sends, int peer, void* array, size_t chunk_index, size_t count, int type, bool adds) {
  if (!depth || comm->pending || comm->aborted || stream->capturing) return kInvalidUsage;
  auto [size, add] = kTypes.at(type);
  char* address = static_cast<char*>(array) + chunk_index * count * size;
  if (stream->device != comm->device || peer >= comm->ranks || !is_allocated(address, count * size)) return kInvalidArgument;
  auto file = sends ? comm->file(comm->rank, peer, comm->sent[peer]++) : comm->file(peer, comm->rank, comm->received[peer]++);
  (sends ? comm->outgoing : comm->incoming).push_back({file, address, count * size, adds ? add : nullptr});
  comm->stream = stream;
  grouped.push_back(comm);
  return 0;
}

// All-to-all: sends `from` (one chunk per peer if `scatters`), and sums (if `sums`) or concatenates the messages in `to`.
int exchange(Communicator* comm, Stream* stream, void* from, void* to, size_t count, int type, bool scatters, bool sums) {
  for (int peer = 0; peer < comm->ranks; ++peer) {
    int status = record_message(comm, stream, true, peer, from, scatters ? peer : 0, count, type, false) |
                 record_message(comm, stream, false, peer, to, sums ? 0 : peer, count, type, sums && peer > 0);
    if (status) return status;
  }
  return 0;
}

void enqueue_messages(Communicator* comm) {
  enqueue_gate("nccl", comm->stream, [outgoing = std::move(comm->outgoing)] {
    for (const Message& message : outgoing) {
      std::ofstream(message.file + ".part", std::ios::binary).write(message.address, message.bytes);
      rename((message.file + ".part").c_str(), message.file.c_str());
    }
    return true;
  });
  for (const Message& message : comm->incoming) {
    enqueue_gate("nccl", comm->stream, [=] {
      std::ifstream file(message.file, std::ios::binary | std::ios::ate);
      if (!file) return comm->aborted.load();
      if (size_t(file.tellg()) != message.bytes) fputs("two ranks disagree about a message's size\n", stderr), abort();
      std::vector<char> bytes(message.bytes);
      file.seekg(0).read(bytes.data(), message.bytes);
      unlink(message.file.c_str());
      message.add ? message.add(message.address, bytes.data(), message.bytes) : void(memcpy(message.address, bytes.data(), message.bytes));
      return true;
    });
  }
  comm->outgoing.clear(), comm->incoming.clear();
}

}  // namespace

extern "C" {

int ncclGetVersion(int* version) { return *version = 22203, 0; }
const char* ncclGetErrorString(int) { return "misuse"; }
const char* ncclGetLastError(Communicator*) { return ""; }

int ncclGetUniqueId(Id* id) {
  snprintf(id->directory, sizeof id->directory, "%s/nccl-XXXXXX", getenv("MOCK_DRIVER_DIRECTORY"));
  return mkdtemp(id->directory) ? 0 : 2;
}

int ncclCommInitRankConfig(Communicator** comm, int ranks, Id id, int rank, Config* config) {
  if (get_current_device() < 0 || (rank == 1 && should_fail("ncclCommInitRankConfig"))) return kInvalidUsage;
  *comm = new Communicator{id.directory, rank, ranks, get_current_device(), config->blocking != 0};
  std::ofstream((*comm)->file(rank, rank, -1));
  if (!config->blocking) return kInProgress;
  for (int peer = 0; peer < ranks; ++peer) {
    while (!std::filesystem::exists((*comm)->file(peer, peer, -1))) usleep(1000);
  }
  return 0;
}

int ncclCommGetAsyncError(Communicator* comm, int* state) {
  if (comm->aborted) return kInvalidArgument;
  *state = 0;
  for (int rank = 0; rank < comm->ranks; ++rank) {
    if (!std::filesystem::exists(comm->file(rank, rank, -1))) *state = kInProgress;
  }
  if (comm->pending) enqueue_messages(comm), comm->pending = false, *state = kInProgress;
  return 0;
}

int ncclCommCount(Communicator* comm, int* ranks) { return *ranks = comm->ranks, 0; }
int ncclCommAbort(Communicator* comm) { return comm->aborted = true, 0; }
int ncclCommFinalize(Communicator*) { return 0; }
int ncclCommDestroy(Communicator* comm) { return ncclCommAbort(comm); }

int ncclGroupStart() { return ++depth, 0; }
int ncclGroupEnd() {
  if (--depth > 0 || grouped.empty()) return 0;
  if (grouped[0]->is_blocking) {
    for (Communicator* comm : std::set(grouped.begin(), grouped.end())) enqueue_messages(comm);
    return grouped.clear(), 0;
  }
  count_call("non-blocking ncclGroupEnd");
  for (Communicator* comm : grouped) comm->pending = true;
  return grouped.clear(), kInProgress;
}

int ncclAllReduce(void* from, void* to, size_t count, int type, int op, Communicator* comm, Stream* stream) {
  return op == kSum ? exchange(comm, stream, from, to, count, type, false, true) : kInvalidArgument;
}
int ncclReduceScatter(void* from, void* to, size_t count, int type, int op, Communicator* comm, Stream* stream) {
  return op == kSum ? exchange(comm, stream, from, to, count, type, true, true) : kInvalidArgument;
}
int ncclAllGather(void* from, void* to, size_t count, int type, Communicator* comm, Stream* stream) {
  return exchange(comm, stream, from, to, count, type, false, false);
}
int ncclSend(void* from, size_t count, int type, int peer, Communicator* comm, Stream* stream) {
  return record_message(comm, stream, true, peer, from, 0, count, type, false);
}
int ncclRecv(void* to, size_t count, int type, int peer, Communicator* comm, Stream* stream) {
  return record_message(comm, stream, false, peer, to, 0, count, type, false);
}
// The plugin looks these up, and never calls them.
int ncclReduce() { return kInvalidUsage; }
int ncclBroadcast() { return kInvalidUsage; }
}
