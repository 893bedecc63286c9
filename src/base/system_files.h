#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <system_error>

// The system calls behind durable_file.h and staged_folder.h. An open file or folder is an int that
// is negative on failure: a descriptor, or a Windows handle, of which only 32 bits count. It may be
// renamed or deleted while it is open, and no child process inherits it.
namespace nybble::system_files {

int open_to_append(const std::filesystem::path& path, std::error_code& error);
int create_new(const std::filesystem::path& path, std::error_code& error);

std::uint64_t size(int file, std::error_code& error);
std::error_code append(int file, std::span<const std::byte> bytes);
std::error_code clear(int file);
std::error_code flush(int file);
std::error_code close(int file);

// Whether this process may write a file of that size.
bool is_size_allowed(std::uint64_t bytes);
bool is_disk_full(std::error_code error);

// False while another holds the lock, or if the file has been deleted, since a lock on that
// excludes nobody. True also on a file system that has no locks.
bool try_lock(int file, const std::filesystem::path& path);

// In one step, replacing any file at `to`. A folder that is in the way gives directory_not_empty.
std::error_code rename(const std::filesystem::path& from, const std::filesystem::path& to);

// Swaps two folders in one step, or gives not_supported.
std::error_code exchange(const std::filesystem::path& one, const std::filesystem::path& other);

// Removes all that it can of a folder, and gives the first failure. Links are not followed. MinGW's
// std::filesystem::remove_all stops at a read-only file, and never ends at a mapped one.
std::error_code remove_tree(const std::filesystem::path& path);

// Marks a folder as in use until close() or the death of the process.
int hold_folder(const std::filesystem::path& path, std::error_code& error);
// Removes a folder, unless it is held or the file system cannot tell.
void remove_unless_held(const std::filesystem::path& path);

// These two ignore failures, since some file systems do not support them.
void flush_folder(const std::filesystem::path& path);
void copy_permissions(const std::filesystem::path& from, int folder);

bool is_mount_point(const std::filesystem::path& path);

}  // namespace nybble::system_files
