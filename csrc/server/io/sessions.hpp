#pragma once

#include "server/io/data_links.hpp"
#include "server/io/file_tracker.hpp"
#include "server/io/peer_links.hpp"

namespace hetstage::server {

/// The connections of this server's clients.
class Sessions {
 public:
  Sessions(const Config& config, std::string token, Poller& poller, PeerLinks& links, Node& node);

  /// Over TCP, a client must show the token. On this host, it must be the same user's.
  void accept(const Descriptor& listener, bool tcp);
  void poll(std::uint32_t number, bool input);
  void reply(RequestKey key, const wire::Reply& reply);
  void flush();

  /// Closes the connections that have said nothing for too long since they were made.
  void tick();
  bool has_ungreeted() const { return !ungreeted_.empty(); }

  DataLinks& data_links() { return data_links_; }
  FileTracker& files() { return files_; }
  const FileTracker& files() const { return files_; }

  bool owner_came() const { return owner_came_; }
  bool owner_left() const { return owner_left_; }

  /// Tells all clients that the service is over.
  void announce(const wire::Failure& end);

 private:
  struct Session {
    wire::Channel channel;
    bool tcp = false;
    ClientId client;
    std::uint64_t self = 0;  ///< From its Hello.
    bool greeted = false;
    bool uses_files = false;
    bool owner = false;
    bool forked = false;  ///< Of a client's child. It says nothing, and only holds leases.
    bool watching = false;
    bool reads_on_gpu = false;  ///< It has asked for a box there before.
    std::vector<bool> has_segment;
  };

  /// Returns false if the session has become a link.
  bool greet(std::uint32_t number, Session& session, wire::RequestId id, const wire::Hello& hello);
  void add_data_link(std::uint32_t number, std::uint64_t self);
  void add_child(std::uint32_t parent, Descriptor socket);
  void send_segment(Session& session, wire::SegmentId id);
  void note_gpu_reader(std::uint32_t number, Session& session, const wire::Request& request);
  /// Keeps this server and those readers awake while a block is copied within a GPU.
  void expect_gpu_block();
  void close(std::uint32_t number);

  SessionId base_;
  std::string token_;
  std::size_t servers_;
  double silence_seconds_;
  Poller& poller_;
  PeerLinks& links_;
  Node& node_;
  std::size_t max_sessions_;
  FileTracker files_;
  DataLinks data_links_;
  std::map<std::uint32_t, Session> sessions_;
  std::map<std::uint32_t, int> ungreeted_;  ///< Over TCP and yet to greet, with their age in ticks.
  std::vector<std::uint32_t> unflushed_;
  std::set<std::uint32_t> waiting_gpu_readers_;
  std::uint32_t last_number_ = 0;
  bool owner_came_ = false;
  bool owner_left_ = false;
};

}  // namespace hetstage::server
