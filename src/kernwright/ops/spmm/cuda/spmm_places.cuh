// Divides A into tiles of equally many places, for the layouts that are written on the device.
//
// A row takes a place for each entry, and an empty row takes one, for the mark of its end.
#pragma once

#include "spmm_host.cuh"

namespace {

// A row that is longer than a tile is cut. Its last piece may share a tile with later rows.
struct TileRange {
  kw_index first_row, end_row;
  unsigned first_place, places;
  Piece piece;  // Of the first row.
};

// What lies at one place of a tile.
struct TilePlace {
  kw_index row, entry;  // -1 where there is none.
  int row_start;        // The tile's first place of that row.
  bool ends_row;        // Or the tile's piece of it.
};

struct RowPlaces {
  kw_csr a;
  const unsigned* starts;  // Each row's first place, and the end of the last.

  __device__ TilePlace at(const TileRange& tile, unsigned place) const {
    if (place >= tile.places) return {-1, -1, 0, false};
    const unsigned in_matrix = tile.first_place + place;
    kw_index row = tile.first_row;
    for (int count = tile.end_row - row; count > 1; count -= count / 2) {
      if (starts[row + count / 2] <= in_matrix) row += count / 2;
    }
    const kw_index entry = a.offsets[row] + (in_matrix - starts[row]);
    return {row, entry < a.offsets[row + 1] ? entry : -1,
            static_cast<int>(max(starts[row], tile.first_place) - tile.first_place),
            in_matrix + 1 == starts[row + 1] || place + 1 == tile.places};
  }
};

struct TileDivision {
  RowPlaces places;
  std::vector<TileRange> tiles;

  // Takes whole rows while they fit.
  TileDivision(kw_context* ctx, const HostCsr& a, unsigned capacity, bool pieces_share_tiles)
      : places{kw_a(ctx), reinterpret_cast<const unsigned*>(kw_a(ctx).offsets)} {
    const unsigned* starts = reinterpret_cast<const unsigned*>(&a.offsets[0]);
    Buffer<unsigned> padded;
    if (std::adjacent_find(starts, starts + a.rows + 1) != starts + a.rows + 1) {
      padded = make_buffer<unsigned>(a.rows + int64_t{1});
      padded[0] = 0;
      for (kw_index row = 0; row < a.rows; ++row)
        padded[row + 1] = padded[row] + std::max(1, a.length(row));
      starts = padded.get();
      places.starts = upload(ctx, starts, a.rows + int64_t{1});
    }
    for (kw_index row = 0; row < a.rows; row = tiles.back().end_row) {
      const int pieces = static_cast<int>(ceil_div(starts[row + 1] - starts[row], capacity));
      unsigned first = starts[row];
      for (int piece = 0; piece + 1 < pieces; ++piece, first += capacity)
        tiles.push_back({row, row + 1, first, capacity, {piece, pieces}});
      const int64_t most_rows =
          pieces > 1 && !pieces_share_tiles ? 1 : std::min<int64_t>(capacity, a.rows - row);
      const unsigned* end = std::upper_bound(starts + row + 1, starts + row + most_rows + 1,
                                             int64_t{first} + capacity) -
                            1;
      tiles.push_back(
          {row, static_cast<kw_index>(end - starts), first, *end - first, {pieces - 1, pieces}});
    }
  }
};

}  // namespace
