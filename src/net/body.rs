//! A request body of known length, from memory or streamed from readers that block.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::SizeHint;
use tokio::task::JoinHandle;

use crate::payload::{BLOCK, Body, Piece};

type Reader = Box<dyn Read + Send>;
/// A reader that is away on a thread, getting its next block.
type Reading = JoinHandle<io::Result<(Reader, Vec<u8>)>>;

pub enum Frame {
    Bytes(Bytes),
    Reader(Reader),
}

impl Frame {
    pub fn all_of(body: &Body) -> impl Iterator<Item = Self> + use<> {
        body.pieces().into_iter().map(|piece| match piece {
            Piece::Memory(bytes) => Self::Bytes(bytes),
            Piece::File(extent) => Self::Reader(Box::new(extent)),
        })
    }
}

#[derive(Default)]
pub struct Outbound {
    /// Most bodies are this alone, and allocate nothing.
    first: Option<Bytes>,
    rest: VecDeque<Frame>,
    reading: Option<Reading>,
    remaining: u64,
}

impl Outbound {
    pub fn of_frames(frames: impl IntoIterator<Item = Frame>, size: u64) -> Self {
        Self { rest: frames.into_iter().collect(), remaining: size, ..Self::default() }
    }

    pub fn size(&self) -> u64 {
        self.remaining
    }

    fn poll_bytes(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        loop {
            if let Some(reading) = &mut self.reading {
                let read = ready!(Pin::new(reading).poll(context));
                self.reading = None;
                let (reader, block) = read??;
                if block.len() == BLOCK {
                    self.rest.push_front(Frame::Reader(reader));
                }
                return Poll::Ready(Ok(Some(block.into())));
            }
            match self.first.take().map(Frame::Bytes).or_else(|| self.rest.pop_front()) {
                None => return Poll::Ready(Ok(None)),
                Some(Frame::Bytes(bytes)) => return Poll::Ready(Ok(Some(bytes))),
                Some(Frame::Reader(mut reader)) => {
                    self.reading = Some(tokio::task::spawn_blocking(move || {
                        let mut block = vec![0; BLOCK];
                        let len = crate::payload::fill(&mut reader, &mut block)?.len();
                        block.truncate(len);
                        Ok((reader, block))
                    }));
                }
            }
        }
    }
}

impl From<Bytes> for Outbound {
    fn from(bytes: Bytes) -> Self {
        Self { remaining: bytes.len() as u64, first: Some(bytes), ..Self::default() }
    }
}

impl From<&Body> for Outbound {
    fn from(body: &Body) -> Self {
        match body {
            Body::Memory(bytes) => bytes.clone().into(),
            Body::Pieces { .. } => Self::of_frames(Frame::all_of(body), body.size()),
        }
    }
}

impl hyper::body::Body for Outbound {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<hyper::body::Frame<Bytes>>>> {
        let bytes = ready!(self.poll_bytes(context))?;
        self.remaining = self.remaining.saturating_sub(bytes.as_ref().map_or(0, Bytes::len) as u64);
        Poll::Ready(bytes.map(|bytes| Ok(hyper::body::Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.remaining == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.remaining)
    }
}
