//! What the splitter writes, the assembler reads back exactly; what is cut short, it refuses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger::payload::{
    Assembler, AssemblyError, Body, Compression, Encoding, Outgoing, Part, Parts, Preset, PublishEncoding, Reason,
    Record, Store, Whole,
};
use proptest::prelude::*;

fn assembler(buffer_size: u64, max_size: u64) -> Assembler {
    let store = Store::new(buffer_size, std::env::temp_dir(), 1 << 30, max_size);
    Assembler { format: Preset::Outrigger.into(), encoding: Encoding::None, max_size, store }
}

/// Bytes with repeats near and far, as real payloads have.
fn bodies(most: usize) -> impl Strategy<Value = Vec<u8>> {
    (any::<u64>(), 200..most).prop_map(|(seed, len)| {
        let (mut random, mut body) = (fastrand::Rng::with_seed(seed), vec![0; 150]);
        while body.len() < len {
            let (run, distance) =
                (1 << random.usize(..12), random.usize(1..=body.len().min(1 << random.clone().usize(..18))));
            match random.u8(..4) {
                0 => body.extend((0..run.min(300)).map(|_| random.u8(..))),
                _ => (0..run).for_each(|_| body.push(body[body.len() - distance])),
            }
        }
        body.truncate(len);
        body
    })
}

fn split(assembler: &Assembler, body: &[u8], encoding: Encoding, topic_limit: u64) -> Vec<Record> {
    let head = Record::new(Some(b"key"), Some(&[]), [(&b"own"[..], None)].into_iter());
    let compression = Compression { encoding: PublishEncoding::Named(encoding), level: 1, min_size: 0 };
    let outgoing =
        Outgoing::new(head, Body::Memory(body.to_vec().into()), compression, topic_limit, &assembler.store).unwrap();
    let mut records = Vec::new();
    let keep = |record| {
        records.push(record);
        std::io::Result::Ok(())
    };
    outgoing.split(keep).unwrap();
    records
}

fn assemble(assembler: &Assembler, records: &[Record]) -> Result<Whole, AssemblyError> {
    let part = |(offset, record): (usize, &Record)| {
        let mut part = Part::new(offset as i64, record.clone(), 0);
        if offset % 5 == 4 {
            part.forget()
        } else {
            assembler.store.keep(&mut part, Result::unwrap)
        }
        part
    };
    let content =
        Parts { parts: records.iter().enumerate().map(part).collect(), chunked: records.len() > 1, defect: None };
    assembler.assemble(&Arc::new(content), &mut |offset| Ok(Some(records[offset as usize].clone())))
}

fn reason(result: Result<Whole, AssemblyError>) -> Option<Reason> {
    if let Err(AssemblyError::Defect(defect)) = result { Some(defect.reason) } else { None }
}

fn codecs() -> impl Strategy<Value = Encoding> {
    prop::sample::select(Encoding::CODECS.to_vec())
}

proptest! {
    #![proptest_config(crate::config(120))]

    #[test]
    fn a_message_comes_back_from_memory_the_spill_and_kafka(body in bodies(1_500_000), encoding in codecs(), limit in 6000..200_000_u64) {
        let assembler = assembler(64 << 10, 2 << 20);
        let records = split(&assembler, &body, encoding, limit);
        prop_assert!(records.iter().all(|record| record.size() as u64 + 4096 < limit));
        let whole = assemble(&assembler, &records).unwrap();
        prop_assert!(whole.body.to_bytes().unwrap() == body);
        prop_assert_eq!(whole.head.headers().collect::<Vec<_>>(), [(&b"own"[..], None)]);
        drop(whole);
        // Files are closed on another thread.
        let deadline = Instant::now() + Duration::from_secs(60);
        while assembler.store.spilled_bytes() > 0 && Instant::now() < deadline {
            std::thread::yield_now();
        }
        prop_assert_eq!(assembler.store.spilled_bytes(), 0);
    }
}

proptest! {
    #![proptest_config(crate::config(300))]

    #[test]
    fn a_stream_cut_anywhere_is_undecodable(body in bodies(3000), encoding in codecs(), declares_size: bool) {
        let assembler = assembler(1 << 20, 1 << 20);
        let record = split(&assembler, &body, encoding, 1 << 20).remove(0);
        prop_assume!(record.header("content-encoding").is_some());
        let headers = record.headers().filter(|header| declares_size || header.0 != b"uncompressed-size");
        for len in (0..record.value_len()).filter(|len| len % 16 == 0 || len + 12 > record.value_len()) {
            let cut = Record::new(None, Some(&record.value().unwrap()[..len]), headers.clone());
            prop_assert_eq!(reason(assemble(&assembler, &[cut])), Some(Reason::Undecodable), "{} of {}", len, record.value_len());
        }
    }

    #[test]
    fn the_limit_holds_without_a_declared_size(body in bodies(600_000), encoding in codecs()) {
        prop_assume!(encoding != Encoding::Lz4Block);
        let record = split(&assembler(1 << 20, 1 << 20), &body, encoding, 1 << 20).remove(0);
        let record = [Record::new(None, record.value(), record.headers().filter(|header| header.0 != b"uncompressed-size"))];
        prop_assert_eq!(reason(assemble(&assembler(1 << 20, body.len() as u64 - 1), &record)), Some(Reason::TooLarge));
        prop_assert!(assemble(&assembler(1 << 20, body.len() as u64), &record).is_ok());
    }

    #[test]
    fn damaged_snappy_is_read_as_the_library_reads_it(body in bodies(2000), place: prop::sample::Index, byte: u8) {
        let mut value = snap::raw::Encoder::new().compress_vec(&body).unwrap();
        let place = 2 + place.index(value.len() - 2);
        value[place] = byte;
        let record = Record::new(None, Some(&value), [(&b"content-encoding"[..], Some(&b"snappy"[..]))].into_iter());
        let ours = assemble(&assembler(1 << 20, 1 << 20), &[record]).ok().map(|whole| whole.body.to_bytes().unwrap().to_vec());
        prop_assert_eq!(ours, snap::raw::Decoder::new().decompress_vec(&value).ok());
    }
}
