//! The borrows that one thread holds, and the random work that it queues with them.

use cuda_driver::{PinnedBuffer, Result, Stream, View, ViewMut};
use fastrand::Rng;

use super::model::{Action, Place, Step};
use crate::support::Mix;

#[derive(Default)]
pub(super) struct Hand<'a> {
    pub(super) own: Vec<(Place, ViewMut<'a, u32>)>,
    pub(super) shared: Vec<(Place, View<'a, u32>)>,
    pub(super) pinned: Vec<(usize, &'a mut PinnedBuffer<u32>)>,
}

impl Hand<'_> {
    /// Queues one operation, if it holds the borrows for one.
    pub(super) fn play(
        &mut self,
        rng: &mut Rng,
        mix: &Mix,
        queue: &Stream,
    ) -> Result<Option<Step>> {
        rng.shuffle(&mut self.own);
        rng.shuffle(&mut self.pinned);
        let Some(((place, view), others)) = self.own.split_first_mut() else { return Ok(None) };
        let mut sources = self.shared.clone();
        sources.extend(others.iter().map(|(place, view)| (*place, view.view())));
        let (mut target, mut len) = (*place, view.len());

        let action = match (rng.u8(..8), rng.choice(sources), self.pinned.first_mut()) {
            (0, _, Some((number, pinned))) => {
                queue.copy(pinned.slice(..len)?, view)?;
                Action::Copy(Place(*number, 0))
            }
            (1, _, Some((number, pinned))) => {
                queue.copy(&*view, pinned.slice_mut(..len)?)?;
                target = Place(*number, 0);
                Action::Copy(*place)
            }
            (kind @ 2..=6, Some((from, source)), _) => {
                len = len.min(source.len());
                let (source, view) = (source.slice(..len)?, view.slice_mut(..len)?);
                if kind == 2 {
                    queue.copy(source, view).map(|()| Action::Copy(from))?
                } else {
                    mix.run(queue, view, source).map(|()| Action::Mix(from))?
                }
            }
            _ => {
                let value = rng.u32(..);
                // A forgotten graph would leak its copy of the bytes, which the model does not count.
                match rng.u8(..4) {
                    0 if !queue.is_capture() => queue.upload_into(&vec![value; len], view)?,
                    _ => queue.fill(view, value)?,
                }
                Action::Fill(value)
            }
        };
        Ok(Some(Step { action, target, len }))
    }
}
