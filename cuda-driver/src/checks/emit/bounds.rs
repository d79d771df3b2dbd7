//! The checks: `address - start < limit`, unsigned.

use super::Printer;
use crate::checks::analyze::{Batch, Candidates};
use crate::checks::output::Word;
use crate::checks::tree::{Access, Base, Guard, RegionId, Register, Space};

/// The bytes of a row of [`Word::Reached`].
const ROW: u64 = 24;

impl Printer<'_, '_> {
    pub(super) fn batch(&mut self, batch: &Batch) {
        let mut fails = None;
        for check in &batch.checks {
            let outside = self.is_outside(&check.span, &check.candidates);
            fails = Some(self.join("or.pred", fails, outside));
        }
        if let Some(fails) = fails {
            let report = self.cold_block(|printer| printer.report_batch(batch));
            let fails = self.guarded(fails, batch.guard);
            put!(self, "@{fails} bra $L{report}");
        }
    }

    pub(super) fn guarded(&mut self, condition: Register, guard: Option<Guard>) -> Register {
        let Some(Guard { predicate, is_negated }) = guard else { return condition };
        let runs = if is_negated { self.compute(1, "not.pred", predicate) } else { predicate };
        self.join("and.pred", Some(runs), condition)
    }

    pub(super) fn join(
        &mut self,
        name: &str,
        first: Option<Register>,
        second: Register,
    ) -> Register {
        first.map_or(second, |first| self.compute(1, name, format_args!("{first}, {second}")))
    }

    pub(super) fn address(&mut self, access: &Access) -> Register {
        let bits = access.bits();
        let base = match access.address.base {
            Base::Region(region) => self.start(region, access.space, bits),
            Base::Register(base) if base.bits > bits => self.compute(32, "cvt.u32.u64", base),
            Base::Register(base) => base,
        };
        match access.address.offset {
            0 => base,
            offset => self.compute(bits, &format!("add.s{bits}"), format_args!("{base}, {offset}")),
        }
    }

    /// From the start of a region.
    pub(super) fn offset(&mut self, access: &Access, region: RegionId) -> Register {
        let bits = access.bits();
        if access.address.base == Base::Region(region) {
            return self.compute(bits, &format!("mov.b{bits}"), access.address.offset);
        }
        let (address, start) = (self.address(access), self.start(region, access.space, bits));
        self.compute(bits, &format!("sub.s{bits}"), format_args!("{address}, {start}"))
    }

    /// Gives a predicate that is true unless the access lies within one of the candidates.
    pub(super) fn is_outside(&mut self, access: &Access, candidates: &Candidates) -> Register {
        let regions = match candidates {
            Candidates::Among(regions) => regions.clone(),
            Candidates::Any => {
                let mut all = self.analysis.origins.exposed(access.space);
                all.retain(|&it| !(access.is_write && self.kernel.regions[it].is_read_only()));
                all
            }
        };
        let mut outside = None;
        for region in regions {
            let mut offset = self.offset(access, region);
            if access.extent.is_some() && offset.bits == 32 {
                offset = self.compute(64, "cvt.u64.u32", offset);
            }
            let bytes = if access.extent.is_some() { 1 } else { access.bytes };
            let limit = self.limit(region, bytes, access.is_write, offset.bits);
            let misses = self.misses(offset, &limit, access.extent);
            outside = Some(self.join("and.pred", outside, misses));
        }
        let mut outside = outside.unwrap_or_else(|| self.compute(1, "setp.eq.u32", "0, 0"));
        if let Some(extent) = access.extent {
            let touches = self.compute(1, "setp.ne.u64", format_args!("{extent}, 0"));
            outside = self.join("and.pred", Some(outside), touches);
        }
        if *candidates == Candidates::Any && matches!(access.space, Space::Generic | Space::Global)
        {
            self.search_table(access, outside);
        }
        outside
    }

    /// With an extent, the limit is the region's length.
    fn misses(&mut self, offset: Register, limit: &str, extent: Option<Register>) -> Register {
        let starts_outside = self.compute(
            1,
            &format!("setp.ge.u{}", offset.bits),
            format_args!("{offset}, {limit}"),
        );
        let Some(extent) = extent else { return starts_outside };
        let room = self.compute(64, "sub.u64", format_args!("{limit}, {offset}"));
        self.compute(1, "setp.lt.or.u64", format_args!("{room}, {extent}, {starts_outside}"))
    }

    /// Clears `outside` if the access lies in what the launch declares. It is a binary search for the
    /// last row that starts at or before the address.
    fn search_table(&mut self, access: &Access, outside: Register) {
        let [again, found, done] = [(); 3].map(|()| self.new_label());
        put!(self, "@!{outside} bra $L{done}");
        let mut address = self.address(access);
        if access.space == Space::Global {
            address = self.compute(64, "cvta.global.u64", address);
        }
        let (row, count) = (self.global_word(Word::Reached), self.word(Word::ReachedCount));
        let is_empty = self.compute(1, "setp.eq.u64", format_args!("{count}, 0"));
        put!(self, "@{is_empty} bra $L{done}");

        self.define(again);
        let half = self.compute(64, "shr.u64", format_args!("{count}, 1"));
        let is_last = self.compute(1, "setp.eq.u64", format_args!("{half}, 0"));
        put!(self, "@{is_last} bra $L{found}");
        let middle = self.compute(64, "mad.lo.u64", format_args!("{half}, {ROW}, {row}"));
        let start = self.compute(64, "ld.global.u64", format_args!("[{middle}]"));
        let is_before = self.compute(1, "setp.le.u64", format_args!("{start}, {address}"));
        put!(self, "selp.b64 {row}, {middle}, {row}, {is_before}");
        put!(self, "sub.u64 {count}, {count}, {half}");
        put!(self, "bra $L{again}");

        self.define(found);
        let [start, length] = [0, if access.is_write { 16 } else { 8 }]
            .map(|field| self.compute(64, "ld.global.u64", format_args!("[{row}+{field}]")));
        let offset = self.compute(64, "sub.u64", format_args!("{address}, {start}"));
        let limit = self.shorten(length, if access.extent.is_some() { 1 } else { access.bytes });
        let misses = self.misses(offset, &limit.to_string(), access.extent);
        put!(self, "mov.pred {outside}, {misses}");
        self.define(done);
    }
}
