//! The kernels' own source, run on the host through the real launch code, against the portable operations.

use terminator_cuda::{Cuda, Emulator};
use terminator_ops::{AttentionSpec, Geometry, Precision, QueryScale, Rope, check::Check};

const PLAIN: AttentionSpec = AttentionSpec::PLAIN;

fn check(
    precision: Precision,
    attention: AttentionSpec,
    [heads, kv_heads, head_dim]: [usize; 3],
    intermediate: usize,
) {
    let query_scale = Some(QueryScale { beta: 0.1, period: 40 });
    let rope = Rope { amplitude: 1.1, query_scale, ..Rope::new(head_dim, 1e4) };
    let geometry =
        Geometry { hidden: 128, intermediate, heads, kv_heads, head_dim, norm_eps: 1e-6, rope };
    let check =
        Check { geometry, layer: attention.into(), precision, vocabulary: 1203, context: 300 };
    let backend = Cuda::new(Emulator::new().unwrap(), check.geometry.clone(), check.capacity());
    println!("largest error: {}", check.run(backend.unwrap()).unwrap());
}

#[test]
fn bf16_with_qwen_heads_and_rows_longer_than_a_block_reads_at_once() {
    check(Precision::Bf16, AttentionSpec { head_norms: true, ..PLAIN }, [8, 2, 128], 1216);
}

#[test]
fn int8_with_a_bias_on_small_heads_in_groups_of_three() {
    check(Precision::Int8, AttentionSpec { qkv_bias: true, ..PLAIN }, [6, 2, 64], 192);
}

#[test]
fn fp8_with_groups_of_five() {
    check(Precision::Fp8, PLAIN, [5, 1, 128], 128);
}

#[test]
fn a_layer_without_rope_has_neither_its_amplitude_nor_its_query_scale() {
    check(Precision::Bf16, AttentionSpec { rotates: false, ..PLAIN }, [2, 1, 64], 64);
}
