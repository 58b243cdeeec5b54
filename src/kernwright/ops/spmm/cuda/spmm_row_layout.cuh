// Writes the SpMM kernel's tiles on the device, where rows are single and keep A's order.
// The layout is that of BundleTileWriter.
#pragma once

#include "spmm_kernel.cuh"
#include "spmm_places.cuh"

namespace {

// A block writes a tile, and a thread a team's batch at a time. `piece_numbers` is by tile.
__global__ void write_row_tiles(RowPlaces places, const TileRange* tiles, const int* piece_numbers,
                                int teams, int batches, int4* words, int* carries) {
  const TileRange tile = tiles[blockIdx.x];
  const bool is_piece = tile.piece.count > 1;
  const int walk = batches * kBatch;
  words += size_t{blockIdx.x} * batches * words_per_batch(1) * teams;
  for (int index = threadIdx.x; index < batches * teams; index += blockDim.x) {
    const int batch = index / teams, team = index % teams, team_start = team * walk;
    Columns columns;
    Targets targets;
    Pack<kw_value, kValuesPerWord> values[kBatch / kValuesPerWord];
    TilePlace place;
    for (int i = 0; i < kBatch; ++i) {
      const int position = team_start + walk - 1 - (batch * kBatch + i);
      place = places.at(tile, position);
      columns.at[i] = place.entry < 0 ? 0 : places.a.columns[place.entry];
      values[i / kValuesPerWord].at[i % kValuesPerWord] =
          place.entry < 0 ? kPadding : without_negative_zero(places.a.values[place.entry]);
      if (is_piece) {
        targets.at[i] = position == team_start ? kCarry : kNowhere;
      } else if (place.row < 0 || position != max(place.row_start, team_start)) {
        targets.at[i] = kNowhere;
      } else {
        const unsigned row_end = places.starts[place.row + 1] - tile.first_place;
        targets.at[i] = row_end <= unsigned(team_start + walk) ? place.row : kCarry;
      }
    }
    int4* own = words + batch * words_per_batch(1) * teams + team;
    own[0] = bit_cast<int4>(columns);
    own[teams] = bit_cast<int4>(targets);
    for (int i = 0; i < kBatch / kValuesPerWord; ++i)
      own[(2 + i) * teams] = bit_cast<int4>(values[i]);
    if (batch < batches - 1) continue;
    const int earlier_teams = targets.at[kBatch - 1] < 0 ? 0 : team - place.row_start / walk;
    carries[size_t{blockIdx.x} * teams + team] =
        is_piece ? ~piece_numbers[blockIdx.x] : earlier_teams;
  }
}

}  // namespace
