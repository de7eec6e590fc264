//! Bytes: wire formats, codecs, spill files and the splitter. Nothing here is async or knows Kafka's client.

mod assemble;
mod body;
mod chunk;
mod codec;
pub mod dead_letter;
mod defect;
mod disk;
mod lease;
mod lz4_frames;
mod lz77;
pub mod mark;
mod record;
mod reply;
mod spill_file;
mod split;
mod store;

pub use assemble::{Assembler, AssemblyError, Content, PATIENCE, Parts, SchemaLabel, Whole};
pub use body::{Body, Piece, without_byte_order_mark};
pub use chunk::{Chunk, ChunkFormat, HeaderMapping, MAX_CHUNKS, Preset};
pub use codec::Encoding;
pub use defect::{Defect, Reason};
pub use record::{Header, MessageId, Record, TopicPartition};
pub use reply::Reply;
pub use split::{Compression, KAFKA_FRAMING, Outgoing, PublishEncoding, SendError};
pub use store::{BLOCK, Part, Reread, Spool, Store, fill};
