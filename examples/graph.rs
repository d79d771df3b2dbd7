//! Captures twenty steps of heat diffusion as a graph, and replays it for several rods.
//!
//! With a file name as its argument, it also writes the graph there in DOT format.

use cuda_safe::prelude::*;

const SOURCE: &str = r#"
// The ends of the rod keep their temperature.
__global__ void diffuse(const float* now, float* next, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    next[i] = i == 0 || i == n - 1 ? now[i] : (now[i - 1] + 2 * now[i] + now[i + 1]) / 4;
}
"#;

const CELLS: usize = 300;
const STEP_PAIRS: usize = 10;

type Diffuse = Kernel<(In<f32>, InOut<f32>, u32)>;

/// Under capture, the same calls are recorded instead.
fn simulate(
    stream: &Stream,
    diffuse: &Diffuse,
    rod: &mut Buffer<f32>,
    scratch: &mut Buffer<f32>,
) -> cuda_safe::Result<()> {
    let n = rod.len().min(scratch.len());
    for _ in 0..STEP_PAIRS {
        stream.launch(diffuse, diffuse.cover(n)?, (&*rod, &mut *scratch, n))?;
        stream.launch(diffuse, diffuse.cover(n)?, (&*scratch, &mut *rod, n))?;
    }
    Ok(())
}

fn simulate_on_cpu(mut rod: Vec<f32>) -> Vec<f32> {
    for _ in 0..2 * STEP_PAIRS {
        let inner: Vec<f32> = rod.windows(3).map(|c| (c[0] + 2.0 * c[1] + c[2]) / 4.0).collect();
        rod[1..CELLS - 1].copy_from_slice(&inner);
    }
    rod
}

fn main() -> cuda_safe::Result<()> {
    let ctx = Context::new(0)?;
    let stream = ctx.stream()?;
    let diffuse: Diffuse = Program::new(SOURCE).kernel(&ctx, "diffuse")?;

    let mut rod = stream.alloc_zeroed(CELLS)?;
    let mut scratch = stream.alloc_zeroed(CELLS)?;
    let (graph, ()) = stream
        .capture(&ctx.graph_pool(), || simulate(&stream, &diffuse, &mut rod, &mut scratch))?;
    // The graph keeps what it needs.
    drop((diffuse, scratch));

    for hot_cell in [0, 17, CELLS / 2] {
        let mut start = vec![20.0; CELLS];
        start[hot_cell] = 100.0;
        stream.upload_into(&start, &mut rod)?;
        stream.replay(&graph)?;
        let (found, expected) = (stream.download(&rod)?, simulate_on_cpu(start));
        let close = |(found, expected): (&f32, &f32)| (found - expected).abs() < 1e-3;
        assert!(found.iter().zip(&expected).all(close), "the device and the CPU disagree");
    }
    println!("graph: 3 replays of {} kernels match the CPU", graph.node_count()?);

    if let Some(path) = std::env::args_os().nth(1) {
        graph.write_dot(path)?;
    }
    Ok(())
}
