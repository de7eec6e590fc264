//! Streams that change how a connection is read or written.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Up to this size, copying a request's head and body together costs less than having the kernel gather them.
const MAX_JOINED: usize = 4 << 10;

thread_local! {
    static JOINED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A server may answer and close before it has read the whole request. The write that then fails would end the
/// exchange with the answer unread, so here a failed write passes for a good one, and the next read tells the rest.
pub(super) struct AnswerFirst<S>(pub S);

impl<S: Stream> AsyncRead for AnswerFirst<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

fn unless_closed(written: io::Result<usize>, len: usize) -> io::Result<usize> {
    match written {
        Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => Ok(len),
        written => written,
    }
}

impl<S: Stream> AsyncWrite for AnswerFirst<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes).map(|written| unless_closed(written, bytes.len()))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let len = slices.iter().map(|slice| slice.len()).sum();
        if len > MAX_JOINED {
            return Pin::new(&mut self.0)
                .poll_write_vectored(context, slices)
                .map(|written| unless_closed(written, len));
        }
        JOINED.with_borrow_mut(|joined| {
            joined.clear();
            slices.iter().for_each(|slice| joined.extend_from_slice(slice));
            self.poll_write(context, joined)
        })
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

/// Reads no more at a time than `most` says. hyper grows a connection's buffer for as long as reads fill it.
pub(super) struct ShortReads<R, F> {
    pub reader: R,
    pub most: F,
}

impl<R: AsyncRead + Unpin, F: Fn() -> usize + Unpin> AsyncRead for ShortReads<R, F> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let most = (self.most)();
        if buffer.remaining() <= most {
            return Pin::new(&mut self.reader).poll_read(context, buffer);
        }
        let mut short = ReadBuf::new(buffer.initialize_unfilled_to(most));
        ready!(Pin::new(&mut self.reader).poll_read(context, &mut short))?;
        let read = short.filled().len();
        buffer.advance(read);
        Poll::Ready(Ok(()))
    }
}
