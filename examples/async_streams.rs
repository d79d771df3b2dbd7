//! Serves several requests at once on one thread. Each has a stream, all read the same table, and
//! none blocks while the device works. Any executor would do; this one is `futures_lite`'s.

use cuda_safe::prelude::*;
use futures_lite::future::{block_on, try_zip};

const SOURCE: &str = r#"
__global__ void look_up(const float* table, unsigned table_len,
                        const unsigned* keys, float* values, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) values[i] = table[keys[i] % table_len];
}
"#;

const TABLE_LEN: u32 = 1000;
const MAX_KEYS: usize = 4096;

type LookUp = Kernel<(In<f32>, u32, In<u32>, InOut<f32>, u32)>;

struct Service {
    look_up: LookUp,
    table: Buffer<f32>,
}

/// What one request at a time needs. Pinned memory is slow to allocate, so it is made once.
struct Worker {
    stream: Stream,
    keys: PinnedBuffer<u32>,
    values: PinnedBuffer<f32>,
}

impl Worker {
    fn new(ctx: &Context) -> cuda_safe::Result<Self> {
        let (keys, values) = (ctx.alloc_pinned(MAX_KEYS)?, ctx.alloc_pinned(MAX_KEYS)?);
        Ok(Self { stream: ctx.stream()?, keys, values })
    }

    async fn serve(&mut self, service: &Service, request: &[u32]) -> cuda_safe::Result<Vec<f32>> {
        let (stream, n) = (&self.stream, request.len());
        let (mut keys, mut values) = (stream.alloc_zeroed(n)?, stream.alloc_zeroed(n)?);
        self.keys.write()?[..n].copy_from_slice(request);
        stream.copy(self.keys.slice(..n)?, &mut keys)?;
        let args = (&service.table, TABLE_LEN, &keys, &mut values, n);
        stream.launch(&service.look_up, service.look_up.cover(n)?, args)?;
        stream.copy(&values, self.values.slice_mut(..n)?)?;

        stream.await?;
        Ok(self.values.read()?[..n].to_vec())
    }
}

fn main() -> cuda_safe::Result<()> {
    let table: Vec<f32> = (0..TABLE_LEN).map(|i| (i as f32).sqrt()).collect();
    let ctx = Context::new(0)?;
    let service = Service {
        look_up: Program::new(SOURCE).kernel(&ctx, "look_up")?,
        table: ctx.stream()?.upload(&table)?,
    };

    let (mut first, mut second) = (Worker::new(&ctx)?, Worker::new(&ctx)?);
    let (long, short): (Vec<u32>, Vec<u32>) = ((0..3000).collect(), vec![4, 81, 1144]);
    let answers = block_on(try_zip(first.serve(&service, &long), second.serve(&service, &short)))?;

    for (request, answer) in [(long, answers.0), (short, answers.1)] {
        let expected = request.iter().map(|key| table[(key % TABLE_LEN) as usize]);
        assert!(answer.into_iter().eq(expected), "the device and the CPU disagree");
    }
    println!("async_streams: both answers match the CPU");
    Ok(())
}
