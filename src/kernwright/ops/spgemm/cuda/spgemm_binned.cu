// C = A·B in one shot, for any CSR matrices, and best for large ones. The rows are binned by their
// products (spgemm_bins.cuh), and a sample gives each bin its method (spgemm_choice.cuh):
//
//   masks  (spgemm_mask_row.cuh)   products that collide often, or columns that cluster
//   hubs   (spgemm_hub_row.cuh)    rows that mostly copy one long row of B
//   blocks (spgemm_block_row.cuh)  other long rows
//   huge   (spgemm_huge_row.cuh)   a few rows that need the whole device
//   tiles  (spgemm_gaps.cuh)       other short rows
//
// All but tiles first size their rows. Tiles then write their own rows and C's offsets, and the
// others fill the gaps.
#include "spgemm_block_row.cuh"
#include "spgemm_choice.cuh"
#include "spgemm_gaps.cuh"
#include "spgemm_hub_row.cuh"
#include "spgemm_huge_row.cuh"
#include "spgemm_mask_host.cuh"

namespace {

using namespace spgemm;

constexpr int kTileSharedKb = 132, kBlockSharedKb = 196;
// Tiles whose products outnumber this are counted too, which limits the room that C gives back.
constexpr int64_t kMostUncounted = 1 << 28;
constexpr int kSpillThreads = 128, kSpillBlocksPerProcessor = 8;
constexpr int kHugeBlocksPerProcessor = 5, kMostHugeRowsPerProcessor = 2;
// With so few columns a long row's bitmap is cheap, and small blocks beat large tiles.
constexpr int kNarrowColumns = 1 << 16, kNarrowThreads = 256;

class BinnedProduct {
 public:
  explicit BinnedProduct(kw_context* ctx)
      : rows_(kw_a(ctx).rows),
        long_threads_(knob_within(ctx, "long_threads", kMaxBlockThreads, kWarp, kMaxBlockThreads)),
        word_products_(knob_within(ctx, "word_products", 4, 1, INT_MAX)),
        most_room_(knob_within(ctx, "room", INT_MAX, 1, INT_MAX)),
        block_shared_(kBlockSharedKb),
        masks_(ctx),
        labels_(kw_scratch<int>(ctx, rows_)),
        list_(kw_scratch<BinnedRow>(ctx, rows_)),
        mail_(kw_host_scratch<BinMail>(ctx, 1)) {
    const SharedMemory tile_shared(kTileSharedKb);
    tile_shared.allow(tiles_with_gaps<false>);
    tile_shared.allow(tiles_with_gaps<true>);
    for (auto kernel : {tile_rows<false>, tile_rows<true>, fill_long_rows}) {
      block_shared_.allow(kernel);
    }
    block_shared_.allow(count_long_rows);
    plan_.tile_rows = std::min(tile_shared.tile_shape(ctx).threads, kMaxBlockThreads / 2);
    plan_.tile_products = plan_.tile_rows * kTileProducts;
    plan_.max_blocks = rows_ / kPlanRows + 1;
    const int64_t words = GridPrefixSum::words_for(plan_.max_blocks);
    zeroed_bytes_ = words * sizeof(GridPrefixSum::Word) + sizeof(BinTally);
    plan_.prefix_sums = static_cast<GridPrefixSum::Word*>(ctx->scratch(ctx, zeroed_bytes_));
    tally_ = reinterpret_cast<BinTally*>(plan_.prefix_sums + words);
    job_.mailbox = &mail_->box;
  }

  int multiply(kw_context* ctx) {
    job_.a = kw_a(ctx);
    job_.b = kw_b(ctx);
    if (job_.a.rows != rows_) return kw_fail(ctx, "the number of rows has changed since set-up");
    job_.c_offsets = kw_output<kw_index>(ctx, KW_C_OFFSETS, int64_t{rows_} + 1);
    if (job_.a.nnz == 0 || job_.b.nnz == 0) return take_entries(ctx, 0) || zero_offsets(ctx, job_);

    if (bin_rows(ctx)) return 1;
    choice_ = choose_methods(job_, mail_->tally, plan_.tile_products, word_products_);
    masks_.prepare(ctx, job_, choice_.masks, lists_, mail_->tally, tally_);
    choose_huge_rows(ctx);
    job_.counted = false;
    run_bins(ctx);
    job_.by_rows = false;
    if (choice_.tiles ? place_with_tiles(ctx) : place_by_sum(ctx)) return 1;
    job_.counted = true;
    run_bins(ctx);
    return await(ctx, mail_->box.entries) || take_entries(ctx, mail_->box.entries);
  }

 private:
  int take_entries(kw_context* ctx, int64_t count) {
    if (count >= kSumOverflow) return kw_fail(ctx, "the product has 2^31 entries or more");
    job_.c_columns = kw_output<kw_index>(ctx, KW_C_COLUMNS, count);
    job_.c_values = kw_output<kw_value>(ctx, KW_C_VALUES, count);
    return 0;
  }

  int bin_rows(kw_context* ctx) {
    const int most_hub_products = keys_fit(job_.b.cols, kLargeHubProducts)   ? kLargeHubProducts
                                  : keys_fit(job_.b.cols, kSmallHubProducts) ? kSmallHubProducts
                                                                             : -1;
    mail_->sampled = mail_->tiles = mail_->box.entries = Mailbox::kEmpty;
    cudaMemsetAsync(plan_.prefix_sums, 0, zeroed_bytes_, kw_stream(ctx));
    launch(ctx, label_rows, ceil_div(rows_, kBinThreads), kBinThreads, 0, job_, most_hub_products,
           tally_, labels_);
    launch(ctx, list_rows, ceil_div(rows_, kListThreads), kListThreads, 0, job_, tally_, labels_,
           list_);
    launch(ctx, sample_bins, kSampleBlocks, kBinThreads, kSampleSharedBytes, job_, tally_, list_,
           mail_);
    if (await(ctx, mail_->sampled)) return 1;
    BinnedRow* next = list_;
    for (int bin = kFirstPlainBin; bin < kBins; next += lists_[bin++].count) {
      lists_[bin] = {next, mail_->tally.rows[bin]};
    }
    return 0;
  }

  // Sizes or fills the rows that are not the tiles', as `job_.counted` says: the longest first.
  void run_bins(kw_context* ctx) {
    job_.by_rows = true;
    Launches launches(ctx);
    const RowList& spilled = masks_.spilled();
    run_huge(ctx, launches);
    if (!huge_.list.count) run_long_rows(launches, lists_[kHugeBin], long_threads_);
    if (huge_.list.count < longest_rows()) run_long_rows(launches, lists_[kLongBin], long_threads_);
    if (job_.counted) {
      run_long_rows(launches, {spilled.rows, mail_->tally.spilled_rows}, kSpillThreads);
    }
    for (int bin = kLongBin - 1; bin >= kFirstPlainBin; --bin) {
      if (most_products(bin) == plan_.tile_products) {
        run_hubs<kLargeHubProducts>(launches, lists_[kLargeHubBin]);
        run_hubs<kSmallHubProducts>(launches, lists_[kSmallHubBin]);
      }
      if (choice_.masks >> bin & 1) {
        masks_.run(launches, job_, bin, mail_->tally);
      } else if (!(choice_.tiles >> bin & 1)) {
        run_blocks(launches, bin);
      }
    }
    if (job_.counted || !spilled.count) return;
    Launches later(ctx);
    const int blocks = std::min(spilled.count, kSpillBlocksPerProcessor * ctx->processors);
    run_long_rows(later, {spilled.rows, blocks}, kSpillThreads, &tally_->spilled_rows);
  }

  // The long bin's and the huge bin's, which follow each other in the list.
  int longest_rows() const { return lists_[kLongBin].count + lists_[kHugeBin].count; }

  // Many huge rows fill the device with a block each. A few take the long rows with them.
  void choose_huge_rows(kw_context* ctx) {
    huge_.words = ceil_div(job_.b.cols, kWordBits);
    const int most = std::min<int64_t>(kMostHugeRowsPerProcessor * ctx->processors,
                                       (int64_t{job_.a.nnz} + job_.b.nnz) / huge_.words);
    const RowList& huge = lists_[kHugeBin];
    huge_.list = longest_rows() > most ? huge : RowList{lists_[kLongBin].rows, longest_rows()};
    if (huge.count == 0 || huge.count > most) huge_.list.count = 0;
  }

  void run_huge(kw_context* ctx, Launches& launches) {
    const int rows = huge_.list.count;
    if (!rows) return;
    huge_.blocks = std::max(kHugeBlocksPerProcessor * ctx->processors / rows, 1);
    const int blocks = rows * huge_.blocks;
    if (job_.counted) {
      launch(ctx, clear_huge, blocks, kHugeThreads, 0, job_, huge_);
      launches.add(add_huge, blocks, kHugeThreads, kHugeSharedBytes, job_, huge_);
    } else {
      huge_.bitmaps = zeroed_scratch<uint2>(ctx, int64_t{rows} * huge_.words);
      launch(ctx, mark_huge, blocks, kHugeThreads, kHugeSharedBytes, job_, huge_);
      launches.add(rank_huge, rows, kMaxBlockThreads, 0, job_, huge_);
    }
  }

  template <int kProducts>
  void run_hubs(Launches& launches, const RowList& list) const {
    launches.add(job_.counted ? hub_rows<kProducts, true> : hub_rows<kProducts, false>,
                 ceil_div(list.count, kHubThreads / kWarp), kHubThreads, 0, job_, list);
  }

  void run_blocks(Launches& launches, int bin) {
    const RowList& list = lists_[bin];
    const int threads = std::max(most_products(bin) / kTileProducts, kWarp);
    const BlockShape shape = block_shared_.tile_shape(threads);
    if (shape.threads < threads) return run_long_rows(launches, list, long_threads_);
    if (job_.b.cols <= kNarrowColumns) return run_long_rows(launches, list, kNarrowThreads);
    job_.shared_bytes = shape.shared_bytes;
    launches.add(job_.counted ? tile_rows<true> : tile_rows<false>, list.count, threads,
                 shape.shared_bytes, job_, list);
  }

  void run_long_rows(Launches& launches, const RowList& list, int wanted_threads,
                     const int* count = nullptr) {
    const auto [threads, bytes] = block_shared_.tile_shape(wanted_threads);
    job_.shared_bytes = bytes;
    if (job_.counted) return launches.add(fill_long_rows, list.count, threads, bytes, job_, list);
    launches.add(count_long_rows, list.count, threads, bytes, job_, list, count);
  }

  int place_by_sum(kw_context* ctx) {
    job_.sizes = {plan_.prefix_sums, plan_.max_blocks};
    launch(ctx, sum_sizes, rows_ / kSumRows + 1, kBinThreads, 0, job_, tally_, mail_);
    return await(ctx, mail_->box.entries) || take_entries(ctx, mail_->box.entries);
  }

  // Two tiles that follow each other weigh more than one can hold.
  int most_tiles() const {
    int64_t weight = (int64_t{job_.a.nnz} / kTileEntries + 1 + rows_) * kTileProducts;
    for (int bin = kFirstPlainBin; bin < kLongBin; ++bin) {
      if (choice_.tiles >> bin & 1) weight += int64_t{lists_[bin].count} * most_products(bin);
    }
    return std::min<int64_t>(rows_, 2 * weight / plan_.tile_products + plan_.max_blocks);
  }

  // C gets room for the tiles' products, unless that is too much.
  int place_with_tiles(kw_context* ctx) {
    const TiledRows tiled{labels_, choice_.tiles | 1 << kEmptyBin};
    const int most = most_tiles(), threads = plan_.tile_rows;
    job_.list = {kw_scratch<Task>(ctx, most), most, 0};
    job_.sizes = {kw_scratch<GridPrefixSum::Word>(ctx, GridPrefixSum::words_for(most)), most};
    job_.shared_bytes = tile_shared_bytes(threads);
    launch(ctx, cut_tiles, ceil_div(rows_, kPlanRows), kPlanThreads, 0, job_, plan_, tiled, tally_,
           mail_);
    if (await(ctx, mail_->tiles)) return 1;
    const auto run = [&](auto kernel) {
      const int bytes = job_.shared_bytes + gap_bytes(threads);
      launch(ctx, kernel, mail_->tiles, threads, bytes, job_, tiled);
    };
    const int64_t sized = mail_->tally.sized_entries, products = mail_->tally.tile_products;
    int64_t room = sized + products;
    if (sized < kSumOverflow && (products > kMostUncounted || room > most_room_)) {
      run(tiles_with_gaps<false>);
      if (await(ctx, mail_->box.entries)) return 1;
      room = mail_->box.entries;
      job_.counted = true;
    }
    if (take_entries(ctx, room)) return 1;
    run(tiles_with_gaps<true>);
    return 0;
  }

  const int rows_, long_threads_, word_products_, most_room_;
  const SharedMemory block_shared_;
  MaskMethod masks_;
  int* const labels_;
  BinnedRow* const list_;
  BinMail* const mail_;
  BinTally* tally_;       // It follows the plan's prefix sums, so that one memset serves both.
  int64_t zeroed_bytes_;
  TaskPlan plan_ = {};
  Job job_ = {};
  RowList lists_[kBins] = {};
  BinChoice choice_;
  HugeRows huge_ = {};
};

}  // namespace

int kw_setup(kw_context* ctx) {
  ctx->state = new BinnedProduct(ctx);
  return check_cuda(ctx);
}

int kw_run(kw_context* ctx) { return static_cast<BinnedProduct*>(ctx->state)->multiply(ctx); }

void kw_teardown(kw_context* ctx) { delete static_cast<BinnedProduct*>(ctx->state); }
