// Y = A·X in one launch, for row-major X and Y of any width.
//
// Knobs: `bundle` rows share their loads of X; `strip` is the bytes of a row of X that a block
// takes, in `loads` loads a thread; a block has `threads`, and a team walks at most `steps` columns
// of A; `side` strips run side by side before the next ones start; `reorder` clusters similar rows;
// `prefetch` 1 asks L2 for a small X at the start, and 2 for the block's tile as well.
#include <cmath>

#include "spmm_layout.cuh"
#include "spmm_row_layout.cuh"

namespace {

constexpr int kMaxWidth = 1 << 28;  // The bytes of a row of X fit 32 bits.
constexpr int kMaxGridY = 65535;
constexpr double kSlack = 1.08;  // Tiles are not quite full.
constexpr int kScalarLoads = 2;  // Where rows of X do not consist of whole words.

using Kernel = void (*)(BundleTiles, const kw_value*, kw_value*);

template <int kBundle>
Kernel kernel_for(int loads, bool aligned) {
  if (!aligned) return multiply_tiles<kBundle, kScalarLoads, 1>;
  if (loads == 1) return multiply_tiles<kBundle, 1, kValuesPerWord>;
  return multiply_tiles<kBundle, 2, kValuesPerWord>;
}

class BundlePlan : public MultiplyPlan {
 public:
  BundlePlan(kw_context* ctx, HostCsr& a) : width_(kw_cols(ctx)) {
    if (width_ > kMaxWidth) throw std::runtime_error("X has more than 2^28 columns");
    choose_teams(ctx);
    const bool reorder = kw_knob(ctx, "reorder", 1);
    if (reorder || shape_.bundle > 1) {
      lay_out_on_host(ctx, a.with_entries(ctx), reorder);
    } else {
      lay_out_on_device(ctx, a);
    }
    device_.batches = shape_.batches;
    device_.width = width_;
    device_.row_bytes = width_ * sizeof(kw_value);

    const int prefetch = knob_among(ctx, "prefetch", 2, {0, 1, 2});
    device_.prefetch_bytes = prefetch > 0 ? prefetch_bytes(ctx, a) : 0;
    device_.prefetch_blocks =
        device_.prefetch_bytes ? std::min<size_t>(tiles_, 2 * ctx->processors) : 0;
    device_.prefetch_tile = prefetch > 1;
  }

  cudaError_t multiply(const kw_value* x, kw_value* y, cudaStream_t stream) const override {
    const auto addresses = reinterpret_cast<uintptr_t>(x) | reinterpret_cast<uintptr_t>(y);
    const Launch launch = launch_for(addresses % kWordBytes == 0);
    BundleTiles arguments = device_;
    int& bits = arguments.side_bits;
    while (2 << bits <= side_ && 1 << bits < launch.strips) ++bits;
    const int64_t slabs = ceil_div(launch.strips, 1 << bits);
    for (int64_t slab = 0; slab < slabs; slab += kMaxGridY) {
      arguments.first_strip = static_cast<int>(slab << bits);
      const dim3 grid(tiles_ << bits, std::min<int64_t>(kMaxGridY, slabs - slab));
      const cudaLaunchConfig_t config{grid, dim3(lanes_, shape_.teams), launch.shared_bytes,
                                      stream};
      if (const cudaError_t status = cudaLaunchKernelEx(&config, launch.kernel, arguments, x, y))
        return status;
    }
    return cudaSuccess;
  }

 private:
  struct Launch {
    Kernel kernel;
    int64_t strips;
    size_t shared_bytes;
  };

  Launch launch_for(bool aligned) const {
    aligned = aligned && width_ % kValuesPerWord == 0;
    const Kernel kernels[] = {kernel_for<1>(loads_, aligned), kernel_for<2>(loads_, aligned),
                              kernel_for<3>(loads_, aligned), kernel_for<4>(loads_, aligned)};
    const int strip_width = lanes_ * (aligned ? loads_ * kValuesPerWord : kScalarLoads);
    return {kernels[shape_.bundle - 1], ceil_div(width_, strip_width),
            sizeof(kw_value) * shape_.teams * shape_.bundle * strip_width};
  }

  // A strip is no wider than X needs, nor than a warp can take.
  void choose_teams(kw_context* ctx) {
    shape_.bundle = knob_among(ctx, "bundle", 1, {1, 2, 3, 4});
    side_ = knob_among(ctx, "side", 16, {1, 2, 4, 8, 16});
    int words = knob_among(ctx, "strip", 512, {64, 128, 256, 512, 1024}) / kWordBytes;
    while (words > 1 && words / 2 * kValuesPerWord >= width_) words /= 2;
    loads_ = std::min(knob_among(ctx, "loads", 2, {1, 2}), words);
    const int per_lane = width_ % kValuesPerWord ? kScalarLoads : loads_ * kValuesPerWord;
    lanes_ = std::min(words * kValuesPerWord / per_lane, kWarp);
    shape_.teams = knob_among(ctx, "threads", 256, {64, 128, 256}) / lanes_;
  }

  void lay_out_on_host(kw_context* ctx, const HostCsr& a, bool reorder) {
    std::vector<TilePart> parts(a.parts());
    for_each_part(a.parts(), [&](int i) { make_bundles(a, i, reorder, parts[i]); });
    int64_t places = 0;
    for (const TilePart& part : parts) places += part.places;
    choose_batches(ctx, places);
    for_each_part(a.parts(), [&](int i) {
      BundleTileWriter writer(a, shape_, parts[i]);
      cluster_rows(parts[i].bundles->pattern(), reorder, writer);
    });
    upload_tiles(ctx, parts);
  }

  void lay_out_on_device(kw_context* ctx, const HostCsr& a) {
    int64_t places = 0;
    for (kw_index row = 0; row < a.rows; ++row) places += shape_.places(a.length(row));
    choose_batches(ctx, places);
    const TileDivision division(ctx, a, shape_.capacity(), /*pieces_share_tiles=*/false);
    tiles_ = division.tiles.size();
    std::vector<BundlePiece> pieces;
    std::vector<int> piece_numbers;
    for (const TileRange& tile : division.tiles) {
      piece_numbers.push_back(pieces.size());
      if (tile.piece.count > 1) pieces.push_back({tile.piece, {{tile.first_row}}});
    }
    int4* words = kw_scratch<int4>(ctx, tiles_ * shape_.words());
    int* carries = kw_scratch<int>(ctx, tiles_ * shape_.teams);
    launch(ctx, write_row_tiles, tiles_, kMaxThreads, division.places,
           upload(ctx, division.tiles.data(), tiles_), upload(ctx, piece_numbers.data(), tiles_),
           shape_.teams, shape_.batches, words, carries);
    device_.words = words;
    device_.carries = carries;
    device_.pieces = upload(ctx, pieces.data(), pieces.size());
    device_.slots = empty_slots(ctx, pieces.size() * width_);
  }

  void make_bundles(const HostCsr& a, int number, bool reorder, TilePart& part) const {
    part.first_row = a.first_row(number);
    const RowPattern rows{a.first_row(number + 1) - part.first_row, &a.offsets[part.first_row],
                          &a.columns[0]};
    part.bundles = std::make_unique<Bundles>(rows, shape_.bundle, reorder);
    const RowPattern pattern = part.bundles->pattern();
    for (kw_index i = 0; i < pattern.rows; ++i) part.places += shape_.places(pattern.length(i));
  }

  // The shortest walk that needs no more waves of blocks than the longest allowed one does.
  void choose_batches(kw_context* ctx, int64_t used_places) {
    const int most = knob_among(ctx, "steps", 32, {4, 8, 16, 32, 64, 128}) / kBatch;
    const Launch launch = launch_for(true);
    int resident;
    throw_on_error(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        &resident, launch.kernel, lanes_ * shape_.teams, launch.shared_bytes));
    const double places = kSlack * used_places * launch.strips;
    const double in_one_wave =
        places / (kBatch * shape_.teams * std::max(1, resident) * ctx->processors);
    shape_.batches = static_cast<int>(std::ceil(in_one_wave / std::ceil(in_one_wave / most)));
  }

  void upload_tiles(kw_context* ctx, std::vector<TilePart>& parts) {
    int pieces = 0;
    for (TilePart& part : parts) {
      for (int& carries : part.carries) carries -= carries < 0 ? pieces : 0;
      pieces += static_cast<int>(part.pieces.size());
      tiles_ += part.carries.size() / shape_.teams;
    }
    device_.words = upload_joined(ctx, parts, &TilePart::words);
    device_.carries = upload_joined(ctx, parts, &TilePart::carries);
    device_.pieces = upload_joined(ctx, parts, &TilePart::pieces);
    device_.slots = empty_slots(ctx, int64_t{pieces} * shape_.bundle * width_);
  }

  const int width_;
  int loads_, lanes_, side_;
  TileShape shape_;
  size_t tiles_ = 0;
  BundleTiles device_ = {};
};

}  // namespace

int kw_setup(kw_context* ctx) {
  return set_up(ctx, [&](HostCsr a) { return std::make_unique<BundlePlan>(ctx, a); });
}

int kw_run(kw_context* ctx) { return run_plan(ctx); }

void kw_teardown(kw_context* ctx) { delete static_cast<MultiplyPlan*>(ctx->state); }
