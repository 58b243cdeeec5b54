// Which block of a prefill does what. The host knows only the totals: reading the offsets would
// mean waiting. So every block works the rest out for itself.
//
// Where one sequence would keep the others waiting, all long ones are cut into segments. A first
// pass runs their first segments and summarizes the inner ones (gdn_summary.cuh), and a second runs
// all but the first. Each cut thus takes one task in each pass, and whole sequences fill the rest.
#pragma once

#include <algorithm>

#include "gdn_call.cuh"

namespace gdn {

constexpr int kChunk = 32;
constexpr int kBandRows = 16;  // A band is the rows of the state that one warp holds.
constexpr int kBands = kDim / kBandRows;
constexpr int kSliceBands = kBands / 2;  // Of a thick slice.
constexpr int kMaxRanked = 255;
constexpr int kMaxCuts = 16;

// Times, in chunks, as measured on Hopper.
constexpr int kTaskTime = 5;  // To start and end a task.
constexpr int kPassTime = 8;  // To end the first pass and start the second.
constexpr int kLeastSpan = 4;

enum class Job { kOutputs, kTransition, kInjection };

// A sequence or a segment, for all heads.
struct Task {
  int sequence, begin, length;
  int segment, cuts, first_cut;  // The sequence's cuts are numbered from first_cut.

  __device__ static Task none() { return {-1}; }
  __device__ int chunks() const { return ceil_div<unsigned>(length, kChunk); }
};

// A block's share of a task: some bands of one head's state.
struct StateSlice : Task {
  Job job;
  int head, first_row, bands;
};

// A team is the blocks that share a task.
struct Schedule {
  int bands = kSliceBands;  // Of a block that computes outputs.
  int teams = 0;            // Of the last launch.
  bool ranked = false;      // Else team n takes all of sequence n.
  bool queues = false;      // Whether a team goes on to further tasks.
  int limit = INT32_MAX;    // Sequences are cut only if one has more chunks.
  int span = 1;             // The most chunks of a segment.
  int most_cuts = 0;
  int first_pass = 0;     // Its teams, which all run at once. None if nothing can be cut.
  bool is_first = false;  // Whether this launch is that pass.
};

template <typename Form>
Schedule make_schedule(kw_context* ctx, const Arguments<Form>& call) {
  constexpr int kTeamBlocks = Form::kValueHeads * kBands / kSliceBands;
  const int sequences = call.sequences, chunks = ceil_div(call.tokens, kChunk);
  const int wave = std::min(ctx->processors / kTeamBlocks, kWarp);
  Schedule schedule;
  if (call.tokens > kw_knob(ctx, "split_tokens", 512) && wave > 1 && sequences <= kMaxRanked) {
    // A sequence has fewer cuts than spans, so all cuts fit in one wave.
    schedule.span = std::max<int>(ceil_div(chunks, std::min(wave, kMaxCuts) + 1), kLeastSpan);
    const int even_share = (chunks + sequences * kTaskTime) / wave;
    schedule.limit = std::max<int>(even_share, 2 * schedule.span + kPassTime);
    if (chunks > schedule.limit) schedule.most_cuts = ceil_div(chunks, schedule.span) - 1;
  }
  int tasks = sequences;
  if (const int cuts = schedule.most_cuts) {
    schedule.first_pass = std::min(wave, cuts + sequences - 1);
    tasks = 2 * cuts + sequences - 1 - schedule.first_pass;
  } else if (call.tokens <= kw_knob(ctx, "thin_tokens", 1024)) {
    // Thin slices spread the state's traffic over idle multiprocessors.
    const int bands = sequences * Form::kValueHeads * kBands;
    while (schedule.bands > 1 && bands / (schedule.bands / 2) <= ctx->processors) {
      schedule.bands /= 2;
    }
  }
  // Where tasks have to wait their turn, the longest decides when the call ends. Teams that stay
  // can load one task while they finish another, but leave idle what no whole team fills.
  const bool nearly_full = wave * kTeamBlocks * 7 > ctx->processors * 6;
  schedule.ranked = schedule.bands == kSliceBands && call.tokens > 0 && sequences <= kMaxRanked &&
                    (schedule.most_cuts > 0 || tasks > wave);
  schedule.queues = schedule.ranked && tasks > wave && nearly_full;
  schedule.teams = schedule.queues ? wave : tasks;
  return schedule;
}

struct TaskList {
  int2 sizes[kMaxRanked];  // Chunks and cuts, by sequence.
  Task tasks[kMaxRanked + kWarp + kMaxCuts];
  int cuts;
};

template <typename Form>
__device__ inline Task whole_sequence(const Arguments<Form>& call, int sequence) {
  // Not waiting for the offsets saves a short sequence a trip to memory.
  if (Form::kOffsets == kAbsent || (Form::kOffsetsSpanTokens && call.sequences == 1)) {
    const int length = call.sequences == 1 ? call.tokens : call.tokens / call.sequences;
    return {sequence, sequence * length, length};
  }
  const int begin = static_cast<int>(call.offsets[sequence]);
  return {sequence, begin, max(static_cast<int>(call.offsets[sequence + 1]) - begin, 0)};
}

__device__ inline Task segment_of(Task whole, int segment, int cuts, int first_cut) {
  const int tokens = ceil_div<unsigned>(whole.length, (cuts + 1) * kChunk) * kChunk;
  const int skipped = segment * tokens, length = min(tokens, whole.length - skipped);
  return {whole.sequence, whole.begin + skipped, length, segment, cuts, first_cut};
}

// What lies before a sequence's tasks.
struct Standing {
  int all_cuts, cuts_ahead;     // Cuts are numbered by sequence.
  int whole_ahead, time_ahead;  // Whole sequences go by length.
};

// `helpers` lanes, one or four, share the work and the result.
__device__ inline Standing find_standing(const TaskList& list, int sequences, int mine, int chunks,
                                         bool cutting, int helpers) {
  Standing own{};
#pragma unroll 2
  for (int other = threadIdx.x & (helpers - 1); other < (mine < sequences ? sequences : 0);
       other += helpers) {
    const int2 size = list.sizes[other];
    const int cuts = cutting ? size.y : 0;
    own.all_cuts += cuts;
    if (other < mine) own.cuts_ahead += cuts;
    if (cuts == 0 && size.x + (other < mine) > chunks) {
      ++own.whole_ahead;
      own.time_ahead += size.x + kTaskTime;
    }
  }
  if (helpers == 1) return own;
  return {warp_sum<4>(own.all_cuts), warp_sum<4>(own.cuts_ahead), warp_sum<4>(own.whole_ahead),
          warp_sum<4>(own.time_ahead)};
}

// Lists the first pass's segments, the whole sequences that start while those run, the second
// pass's segments, and the other sequences. Returns the length of the list.
template <typename Form>
__device__ inline int list_tasks(const Arguments<Form>& call, const Schedule& schedule,
                                 TaskList& list) {
  const int helpers = call.sequences * 4 <= int(blockDim.x) ? 4 : 1;
  const int mine = helpers == 4 ? threadIdx.x / 4 : threadIdx.x,
            helper = threadIdx.x - mine * helpers;
  const bool leads = mine < call.sequences && helper == 0;
  const Task own = mine < call.sequences ? whole_sequence(call, mine) : Task{};
  const int chunks = own.chunks(), possible_cuts = unsigned(max(chunks - 1, 0)) / schedule.span;
  if (leads) list.sizes[mine] = {chunks, possible_cuts};
  if (int(threadIdx.x) < schedule.first_pass) list.tasks[threadIdx.x] = Task::none();
  const bool cutting = __syncthreads_or(chunks > schedule.limit);

  const auto [all_cuts, cuts_ahead, whole_ahead, time_ahead] =
      find_standing(list, call.sequences, mine, chunks, cutting, helpers);
  const int cuts = cutting ? possible_cuts : 0, idle = schedule.first_pass - all_cuts;
  const bool whole = leads && cuts == 0;
  const bool early = whole && (whole_ahead < idle || time_ahead < idle * schedule.span);
  const int resumed = max(schedule.first_pass, all_cuts + __syncthreads_count(early));
  if (whole) list.tasks[all_cuts + whole_ahead + (early ? 0 : all_cuts)] = own;
  for (int cut = helper; cut < cuts; cut += helpers) {
    list.tasks[cuts_ahead + cut] = segment_of(own, cut, cuts, cuts_ahead);
    list.tasks[resumed + cuts_ahead + cut] = segment_of(own, cuts - cut, cuts, cuts_ahead);
  }
  if (threadIdx.x == 0) list.cuts = all_cuts;
  const int wholes = __syncthreads_count(whole);
  return list.cuts ? max(schedule.first_pass, list.cuts + wholes) + list.cuts : wholes;
}

// The shuffle tells the compiler that a warp's lanes agree.
__device__ inline int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

__device__ inline Task uniform(const Task& task) {
  return {uniform(task.sequence), uniform(task.begin), uniform(task.length),
          uniform(task.segment),  uniform(task.cuts),  uniform(task.first_cut)};
}

// Yields a block's slices. Each task goes to the team that should be free first, and every warp
// works that out alike, with a lane for each team.
template <typename Form>
class SliceQueue {
 public:
  StateSlice slice;

  __device__ SliceQueue(const Arguments<Form>& call, const Schedule& schedule, TaskList& list) {
    const unsigned band = blockIdx.x * schedule.bands;
    slice.job = Job::kOutputs;
    slice.bands = schedule.bands;
    slice.first_row = band % kBands * kBandRows;
    slice.head = band / kBands % Form::kValueHeads;
    team_ = band / kBands / Form::kValueHeads;
    Task& task = slice;
    if (!schedule.ranked) {
      task = whole_sequence(call, team_);
    } else if (Form::kOffsetsSpanTokens && call.sequences == 1) {
      const int cuts = schedule.first_pass;
      task = segment_of(whole_sequence(call, 0), schedule.is_first ? team_ : cuts - team_, cuts, 0);
    } else {
      task = start_list(call, schedule, list);
    }
    task = uniform(task);
    // The two blocks that would share a head's rows take one of its summary's two matrices each.
    if (schedule.is_first && slice.segment > 0) {
      slice.job = slice.first_row ? Job::kTransition : Job::kInjection;
      slice.first_row = 0;
      slice.bands = kBands;
    }
  }

  __device__ bool advance(const Schedule& schedule, const TaskList& list) {
    const int lane = lane_id(), end = uniform(end_);
    for (int next = uniform(next_); next < end; ++next) {
      const int team = __reduce_min_sync(kAllLanes, busy_ * kWarp + lane) % kWarp;
      if (team == lane) add(schedule, list.tasks[next]);
      if (team == team_) {
        static_cast<Task&>(slice) = uniform(list.tasks[next]);
        next_ = next + 1;
        return true;
      }
    }
    return false;
  }

 private:
  static constexpr unsigned kNever = UINT32_MAX / kWarp;

  __device__ Task start_list(const Arguments<Form>& call, const Schedule& schedule,
                             TaskList& list) {
    const int count = list_tasks(call, schedule, list), lane = lane_id();
    const int first = schedule.is_first ? 0 : schedule.first_pass;
    // With nothing cut, nothing waits for the first pass, which may then take all tasks.
    const bool queues =
        schedule.queues && (!schedule.first_pass || schedule.is_first == !list.cuts);
    if (schedule.queues && !schedule.is_first && !queues) return Task::none();
    if (queues && first + schedule.teams < count) {
      next_ = first + schedule.teams, end_ = count;
      // The first teams get the multiprocessors of the first pass's shortest tasks.
      if (lane < first) busy_ = list.tasks[first - 1 - lane].chunks();
      if (lane < schedule.teams) add(schedule, list.tasks[first + lane]);
      if (lane >= schedule.teams) busy_ = kNever;
    }
    return first + team_ < count ? list.tasks[first + team_] : Task::none();
  }

  __device__ void add(const Schedule& schedule, const Task& task) {
    if (task.segment > 0) busy_ = max(busy_, schedule.span) + task.segment;
    busy_ += kTaskTime + task.chunks();
  }

  int team_, next_ = 0, end_ = 0;
  unsigned busy_ = 0;  // Until when the lane's team is, in chunks.
};

}  // namespace gdn
