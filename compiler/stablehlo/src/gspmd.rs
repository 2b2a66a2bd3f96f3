//! Shardings in GSPMD's form, as XLA prints them: `{devices=[2,1,2]<=[4] last_tile_dim_replicate}`.

use ferro_ir::{row_major_strides, select_dims};
use ferro_partition::{Sharding, TileAssignment};

use crate::error::{Error, Result, ensure};
use crate::limits;
use crate::text::Scanner;

pub(crate) enum GspmdSharding {
    /// The partitioner may choose the sharding.
    Unknown,
    Replicated,
    /// The array is on one partition.
    Maximal,
    /// Each partition has its own array.
    Manual,
    Tiled(TileAssignment),
}

impl GspmdSharding {
    pub fn parse(text: &str) -> Result<Self> {
        let scanner = &mut Scanner::new(text);
        let parsed =
            parse_sharding(scanner).map_err(|error| Error::invalid(format_args!("the sharding `{text}`: {error}")));
        parsed?.ok_or_else(|| Error::unsupported(format_args!("the sharding `{text}`")))
    }

    /// The sharding of an array with `rank` axes. One that is not tiled has the whole shape on every partition.
    pub fn to_sharding(&self, rank: usize, partitions: usize) -> Result<Sharding> {
        let Self::Tiled(tiling) = self else { return Ok(Sharding::replicated(rank, matches!(self, Self::Unknown))) };
        let sharding = tiling.to_sharding(partitions).filter(|_| tiling.tiles.len() == rank);
        sharding.ok_or_else(|| {
            let (tiles, count) = (&tiling.tiles, tiling.partitions.len());
            Error::invalid(format_args!(
                "{tiles:?} tiles on {count} devices do not fit an array of rank {rank} on {partitions} partitions"
            ))
        })
    }
}

/// Returns `None` for a sharding of a kind that Ferro does not support.
fn parse_sharding(scanner: &mut Scanner) -> Result<Option<GspmdSharding>> {
    // The sharding of a tuple of one array has two braces.
    while scanner.eat("{") {}
    Ok(Some(match scanner.read_word()? {
        "unknown" => GspmdSharding::Unknown,
        "replicated" => GspmdSharding::Replicated,
        "manual" => GspmdSharding::Manual,
        "maximal" => GspmdSharding::Maximal,
        "devices" => {
            scanner.expect("=")?;
            let mut tiles = parse_integers(scanner, "[", "]")?;
            let mut partitions = Vec::new();
            if scanner.eat("<=") {
                let dims = parse_integers(scanner, "[", "]")?;
                let permutation = if scanner.eat("T") { parse_integers(scanner, "(", ")")? } else { Vec::new() };
                partitions = expand_iota(&dims, &permutation)?;
            } else {
                while partitions.is_empty() || scanner.eat(",") {
                    partitions.push(scanner.read_integer()?);
                }
            }
            // The partitions that differ only along these last axes hold the same tile.
            let mut subgroup_count = usize::from(scanner.eat_word("last_tile_dim_replicate"));
            if scanner.eat_word("last_tile_dims") {
                scanner.expect("=")?;
                scanner.expect("{")?;
                while scanner.has_next_item(subgroup_count == 0, "}")? {
                    if !scanner.eat_word("replicated") {
                        return Ok(None);
                    }
                    subgroup_count += 1;
                }
            }
            tiles.truncate(tiles.len().saturating_sub(subgroup_count));
            let [tiles, partitions] =
                [tiles, partitions].map(|list| list.into_iter().map(|item| item as usize).collect());
            GspmdSharding::Tiled(TileAssignment { tiles, partitions })
        }
        _ => return Ok(None),
    }))
}

fn parse_integers(scanner: &mut Scanner, open: &str, close: &str) -> Result<Vec<i64>> {
    let mut integers = Vec::new();
    scanner.expect(open)?;
    while scanner.has_next_item(integers.is_empty(), close)? {
        integers.push(scanner.read_integer()?);
    }
    Ok(integers)
}

/// The ids from 0 as an array of the shape `dims`, transposed by `permutation` unless that is empty, and flattened.
pub fn expand_iota(dims: &[i64], permutation: &[i64]) -> Result<Vec<i64>> {
    let count = dims.iter().fold(1_i64, |count, &extent| count.saturating_mul(extent.max(0)));
    let is_valid = dims.len() <= limits::MAX_RANK && (1..=limits::MAX_DEVICE_COUNT as i64).contains(&count);
    ensure!(is_valid, "{dims:?} is not the shape of 1 to {} devices", limits::MAX_DEVICE_COUNT);
    if permutation.is_empty() {
        return Ok((0..count).collect());
    }
    let is_permutation =
        permutation.len() == dims.len() && (0..dims.len() as i64).all(|axis| permutation.contains(&axis));
    ensure!(is_permutation, "{permutation:?} is not a permutation of the axes of {dims:?}");
    let [dims, permutation] = [dims, permutation].map(|list| Vec::from_iter(list.iter().map(|&item| item as usize)));
    let axes = select_dims(&dims, &permutation).into_iter().zip(select_dims(&row_major_strides(&dims), &permutation));
    Ok(axes.fold(vec![0], |ids, (extent, stride)| {
        ids.iter().flat_map(|id| (0..extent).map(move |index| id + (index * stride) as i64)).collect()
    }))
}
